// The server of the mesh tests. It stands in for Istio's echo application, and answers with the lines that they read.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"

	"google.golang.org/grpc"
	health "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
)

var hostname, _ = os.Hostname()

func main() {
	flag.Func("port", "a port for HTTP", listen(func(listener net.Listener) error {
		return http.Serve(listener, http.HandlerFunc(echo))
	}))
	flag.Func("grpc", "a port for gRPC", listen(func(listener net.Listener) error {
		server := grpc.NewServer()
		health.RegisterHealthServer(server, grpcEcho{})
		return server.Serve(listener)
	}))
	for _, name := range []string{"tcp", "tls", "crt", "key"} {
		flag.String(name, "", "ignored: the suite's manifests pass it, and no test depends on it")
	}
	flag.Parse()
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGTERM)
	<-stop
}

func listen(serve func(net.Listener) error) func(string) error {
	return func(port string) error {
		listener, err := net.Listen("tcp", ":"+port)
		if err == nil {
			go func() { log.Fatal(serve(listener)) }()
		}
		return err
	}
}

func echo(response http.ResponseWriter, request *http.Request) {
	fmt.Fprintf(response, "Hostname=%s\nHost=%s\nURL=%s\n", hostname, request.Host, request.RequestURI)
	fmt.Fprintf(response, "Method=%s\nProto=%s\n", request.Method, request.Proto)
	for name, values := range request.Header {
		for _, value := range values {
			fmt.Fprintf(response, "RequestHeader=%s:%s\n", name, value)
		}
	}
}

// grpcEcho borrows the health service, which needs no generated code of our own.
type grpcEcho struct {
	health.UnimplementedHealthServer
}

func (grpcEcho) Check(ctx context.Context, _ *health.HealthCheckRequest) (*health.HealthCheckResponse, error) {
	return &health.HealthCheckResponse{}, grpc.SetHeader(ctx, metadata.Pairs("hostname", hostname))
}
