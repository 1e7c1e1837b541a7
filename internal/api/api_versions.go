// ApiVersions, versions 0 to 5. Version 3 names the client's software, and 5 the broker that the
// client believes it has reached.
//
// Each feature is published at one level, which cannot be changed. Cordwood's own requests are listed
// only for its own commands.

package api

import (
	"context"
	"regexp"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/extension"
	"github.com/cordwood/cordwood/internal/wire"
)

var softwareWord = regexp.MustCompile(`^[[:alnum:]]([[:alnum:].-]*[[:alnum:]])?$`)

// feature is a level of behaviour that clients and tools ask about.
type feature struct {
	name  string
	level int16
}

// features lists the levels at which the broker runs.
var features = []feature{
	{"group.version", 1},       // KIP-848.
	{"metadata.version", 33},   // Kafka 4.4's. Tools take it for the release that they talk to.
	{"transaction.version", 2}, // The Java producer uses KIP-890 only if it sees this.
}

// negotiate answers a version that is too new in version 0, which every client can read.
func (c call) negotiate(ctx context.Context, body []byte, reply *wire.Reply) error {
	if c.route.serves(c.version) {
		return decoded(call.apiVersions)(c, ctx, body, reply)
	}
	response := kmsg.NewPtrApiVersionsResponse()
	response.ErrorCode = c.code(kerr.UnsupportedVersion)
	response.ApiKeys = []kmsg.ApiVersionsResponseApiKey{c.route.advertised()}
	return encode(reply, response, 0)
}

func (c call) apiVersions(request *kmsg.ApiVersionsRequest) *kmsg.ApiVersionsResponse {
	response := kmsg.NewPtrApiVersionsResponse()
	if response.ErrorCode = c.code(c.checkGreeting(request)); response.ErrorCode != 0 {
		return response
	}
	routes := c.routes
	if request.ClientSoftwareName == extension.SoftwareName {
		routes = slices.Concat(routes, c.ownRoutes)
	}
	for _, route := range routes {
		if route != nil {
			response.ApiKeys = append(response.ApiKeys, route.advertised())
		}
	}
	response.FinalizedFeaturesEpoch = 0
	for _, f := range features {
		response.SupportedFeatures = append(response.SupportedFeatures,
			kmsg.ApiVersionsResponseSupportedFeature{Name: f.name, MinVersion: f.level, MaxVersion: f.level})
		response.FinalizedFeatures = append(response.FinalizedFeatures,
			kmsg.ApiVersionsResponseFinalizedFeature{Name: f.name, MinVersionLevel: f.level, MaxVersionLevel: f.level})
	}
	return response
}

func (c call) checkGreeting(request *kmsg.ApiVersionsRequest) error {
	validSoftware := softwareWord.MatchString(request.ClientSoftwareName) && softwareWord.MatchString(request.ClientSoftwareVersion)
	namesCluster, namesNode := request.ClusterID != nil, request.NodeID != -1
	switch {
	case c.version >= 3 && !validSoftware, namesCluster != namesNode:
		return kerr.InvalidRequest
	case namesCluster && (*request.ClusterID != c.replicas.ClusterID() || request.NodeID != c.replicas.NodeID()):
		return kerr.RebootstrapRequired
	}
	return nil
}

func (r row) advertised() kmsg.ApiVersionsResponseApiKey {
	versions := kmsg.ApiVersionsResponseApiKey{ApiKey: r.key.Int16(), MinVersion: r.minVersion, MaxVersion: r.maxVersion}
	if r.key == kmsg.Produce {
		// Kafka makes the same false claim, without which librdkafka does not compress (KAFKA-18659).
		versions.MinVersion = 0
	}
	return versions
}
