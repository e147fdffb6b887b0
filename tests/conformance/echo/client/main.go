// The program that the mesh tests run in a pod: client URL [--method=GET] [--count=1] [-H NAME:VALUE]...
// It prints the lines that they read from Istio's echo client, with an empty line after each response.
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	health "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
)

func main() {
	if len(os.Args) < 2 {
		log.Fatal("the first argument is the URL")
	}
	url, headers := os.Args[1], http.Header{}
	method := flag.String("method", http.MethodGet, "the HTTP method")
	count := flag.Int("count", 1, "how many requests to send")
	flag.Func("H", "a header of an HTTP request, as NAME:VALUE", func(header string) error {
		name, value, _ := strings.Cut(header, ":")
		headers.Add(name, value)
		return nil
	})
	check(flag.CommandLine.Parse(os.Args[2:]))

	call := func(ctx context.Context) { callHTTP(ctx, *method, url, headers) }
	if target, isGRPC := strings.CutPrefix(url, "grpc://"); isGRPC {
		connection, err := grpc.NewClient("passthrough:///"+target, grpc.WithTransportCredentials(insecure.NewCredentials()))
		check(err)
		call = func(ctx context.Context) { callGRPC(ctx, connection) }
	}
	for range *count {
		ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
		call(ctx)
		cancel()
		fmt.Println()
	}
}

func callHTTP(ctx context.Context, method, url string, headers http.Header) {
	request, err := http.NewRequestWithContext(ctx, method, url, nil)
	check(err)
	request.Header, request.Host = headers, headers.Get("Host")
	// Unlike a client, a transport follows no redirect.
	response, err := http.DefaultTransport.RoundTrip(request)
	check(err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	check(err)
	fmt.Printf("StatusCode=%d\n", response.StatusCode)
	for name, values := range response.Header {
		fmt.Printf("ResponseHeader=%s:%s\n", name, strings.Join(values, ","))
	}
	for line := range strings.Lines(string(body)) {
		fmt.Println("[body]", strings.TrimSuffix(line, "\n"))
	}
}

func callGRPC(ctx context.Context, connection *grpc.ClientConn) {
	var headers metadata.MD
	_, err := health.NewHealthClient(connection).Check(ctx, &health.HealthCheckRequest{}, grpc.Header(&headers))
	check(err)
	fmt.Printf("StatusCode=200\nHostname=%s\n", strings.Join(headers.Get("hostname"), ","))
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
