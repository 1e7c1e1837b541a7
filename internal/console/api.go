package console

import (
	"encoding/json"
	"net/http"
	"net/netip"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/acl"
	"github.com/cordwood/cordwood/internal/auth"
	"github.com/cordwood/cordwood/internal/metadata"
)

// Access is what the routes beyond probes and metrics need.
type Access struct {
	Gate *auth.Gate
	// Authorizer is nil if every caller may do everything.
	Authorizer *acl.Authorizer
	// Image returns nil until recovery has ended.
	Image func() *metadata.Image
}

// visit is a request whose caller has signed in.
type visit struct {
	*http.Request
	caller     acl.Caller
	image      *metadata.Image
	authorizer *acl.Authorizer
}

// holds reports whether the caller has a right that filters an answer.
func (v visit) holds(action acl.Action) bool { return v.authorizer.Allows(v.image, v.caller, action) }

// signedIn is the only way to a visit, and so to anything that the broker stores.
func (a Access) signedIn(serve func(http.ResponseWriter, visit)) http.HandlerFunc {
	return func(w http.ResponseWriter, request *http.Request) {
		image := a.Image()
		if image == nil {
			writeLines(w, http.StatusServiceUnavailable, string(Recovering))
			return
		}
		principal, err := a.Gate.SignIn(request, image)
		if err != nil {
			w.Header()["Www-Authenticate"] = a.Gate.Challenges()
			writeLines(w, http.StatusUnauthorized, err.Error())
			return
		}
		remote, _ := netip.ParseAddrPort(request.RemoteAddr)
		serve(w, visit{request, acl.Caller{Principal: principal, Addr: remote.Addr().Unmap()}, image, a.Authorizer})
	}
}

func index(w http.ResponseWriter, _ visit) {
	writeLines(w, http.StatusOK, "Cordwood", "/metrics", "/healthz", "/readyz", "/api/topics")
}

type topicSummary struct {
	Name       string `json:"name"`
	Partitions int32  `json:"partitions"`
}

// listTopics answers with the topics that the caller may describe.
func listTopics(w http.ResponseWriter, v visit) {
	answer := struct {
		Principal string         `json:"principal"`
		Topics    []topicSummary `json:"topics"`
	}{v.caller.Principal, []topicSummary{}}
	for topic := range v.image.Topics() {
		if v.holds(acl.Action{Operation: kmsg.ACLOperationDescribe, Type: kmsg.ACLResourceTypeTopic, Name: topic.Name}) {
			answer.Topics = append(answer.Topics, topicSummary{topic.Name, topic.PartitionCount})
		}
	}
	writeHeader(w, http.StatusOK, "application/json")
	_ = json.NewEncoder(w).Encode(answer) // It fails only if the client has gone.
}
