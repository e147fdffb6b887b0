// Package conformance runs the Gateway API's suite against the cluster of $KUBECONFIG. See __main__.py.
package conformance

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"
	"sigs.k8s.io/controller-runtime/pkg/client"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"
	"sigs.k8s.io/gateway-api/conformance"
	"sigs.k8s.io/gateway-api/conformance/utils/kubernetes"
	"sigs.k8s.io/gateway-api/conformance/utils/suite"
	"sigs.k8s.io/gateway-api/pkg/features"
)

// The suite takes a mesh's features from an XMesh, which meshctl does not write, and never from a GatewayClass.
var meshFeatures = []features.FeatureName{
	features.SupportMesh,
	features.SupportMeshClusterIPMatching,
	features.SupportMeshConsumerRoute,
	features.SupportMeshHTTPRouteBackendRequestHeaderModification,
	features.SupportMeshHTTPRouteNamedRouteRule,
	features.SupportMeshHTTPRouteQueryParamMatching,
	features.SupportMeshHTTPRouteRedirectPath,
	features.SupportMeshHTTPRouteRedirectPort,
	features.SupportMeshHTTPRouteRewritePath,
	features.SupportMeshHTTPRouteSchemeRedirect,
}

func TestConformance(t *testing.T) {
	options := conformance.DefaultOptions(t)
	if len(options.SupportedFeatures) == 0 && !options.EnableAllSupportedFeatures {
		kubernetes.GWCMustHaveAcceptedConditionTrue(t, options.Client, options.TimeoutConfig, options.GatewayClassName)
		var class gatewayv1.GatewayClass
		require.NoError(t, options.Client.Get(t.Context(), client.ObjectKey{Name: options.GatewayClassName}, &class))
		require.NotEmpty(t, class.Status.SupportedFeatures, "the GatewayClass claims no feature")
		options.SupportedFeatures = meshFeatures
		for _, feature := range class.Status.SupportedFeatures {
			options.SupportedFeatures = append(options.SupportedFeatures, features.FeatureName(feature.Name))
		}
	}
	options.Client = setupClient{options.Client}
	conformance.RunConformanceWithOptions(t, options)
}

// setupClient applies the suite's base resources. Each test makes a plain client of its own.
type setupClient struct{ client.Client }

// Create turns on injection in the two mesh namespaces. The suite's own option would label every namespace, and
// then no test would call a backend that has no sidecar.
func (c setupClient) Create(ctx context.Context, object client.Object, options ...client.CreateOption) error {
	if name := object.GetName(); name == suite.MeshNamespace || name == suite.MeshConsumerNamespace {
		labels := object.GetLabels()
		labels["istio-injection"] = "enabled"
		object.SetLabels(labels)
	}
	return c.Client.Create(ctx, object, options...)
}

// Update leaves alone what an earlier run made in the same cluster, and so keeps that label.
func (setupClient) Update(context.Context, client.Object, ...client.UpdateOption) error { return nil }
