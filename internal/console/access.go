package console

import (
	"context"
	"net/http"
	"net/netip"
	"net/url"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/acl"
	"github.com/cordwood/cordwood/internal/auth"
	"github.com/cordwood/cordwood/internal/browse"
	"github.com/cordwood/cordwood/internal/doctor"
	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/internal/replica"
)

// auditName stands for a Kafka request's in the audit log.
const auditName = "Console"

// Access is what the routes beyond probes and metrics need.
type Access struct {
	Gate *auth.Gate
	// Authorizer is nil if every caller may do everything.
	Authorizer *acl.Authorizer
	// Source returns nil unless the node is serving clients.
	Source func() *Source
}

// Source is the parts of a broker that the console reads.
type Source struct {
	Replicas *replica.Manager
	Browser  *browse.Browser
	Diagnose func(context.Context, acl.Caller) (doctor.Report, error)
	// Listener is the one whose addresses are shown. Address and Rack are for a lone broker, which registers neither.
	Listener, Address, Rack string
}

// visit is a request whose caller has signed in.
type visit struct {
	*http.Request
	*Source
	query      url.Values
	caller     acl.Caller
	image      *metadata.Image
	authorizer *acl.Authorizer
	// busy has a token for each answer that the server is working on.
	busy chan struct{}
}

// signedIn is the only way to a visit, and so to anything that the broker stores.
func (a Access) signedIn(status func() Status, busy chan struct{}, serve handler) http.HandlerFunc {
	return func(w http.ResponseWriter, request *http.Request) {
		source := a.Source()
		if source == nil {
			explainAbsence(w, status().Phase)
			return
		}
		image := source.Replicas.Image()
		principal, err := a.Gate.SignIn(request, image)
		if err != nil {
			w.Header()["Www-Authenticate"] = a.Gate.Challenges()
			writeLines(w, http.StatusUnauthorized, err.Error())
			return
		}
		remote, _ := netip.ParseAddrPort(request.RemoteAddr)
		serve(w, visit{request, source, request.URL.Query(), acl.Caller{Principal: principal, Addr: remote.Addr().Unmap()}, image, a.Authorizer, busy})
	}
}

func explainAbsence(w http.ResponseWriter, phase Phase) {
	w.Header().Set("Refresh", "2")
	if phase == Serving || phase == CatchingUp {
		writeLines(w, http.StatusServiceUnavailable, "This node is only a controller. Open the console of any broker.")
		return
	}
	writeLines(w, http.StatusServiceUnavailable, "The broker is "+string(phase)+".")
}

func onTopic(operation kmsg.ACLOperation, name string) acl.Action {
	return acl.Action{Operation: operation, Type: kmsg.ACLResourceTypeTopic, Name: name}
}

func describeGroup(id string) acl.Action {
	return acl.Action{Operation: kmsg.ACLOperationDescribe, Type: kmsg.ACLResourceTypeGroup, Name: id}
}

var describeCluster = acl.Action{Operation: kmsg.ACLOperationDescribe, Type: kmsg.ACLResourceTypeCluster, Name: acl.Cluster}

// holds reports whether the caller has a right that filters an answer.
func (v visit) holds(action acl.Action) bool { return v.authorizer.Allows(v.image, v.caller, action) }

func (v visit) seesTopic(name string) bool { return v.holds(onTopic(kmsg.ACLOperationDescribe, name)) }

// seesGroup reports whether ListGroups would name it. Its offsets and members need DESCRIBE on the group itself.
func (v visit) seesGroup(id string) bool {
	return v.holds(describeCluster) || v.holds(describeGroup(id))
}

// need checks a right that the request depends on, and audits a refusal.
func (v visit) need(action acl.Action) error {
	if v.authorizer.Check(v.image, v.caller, auditName, action) {
		return nil
	}
	return refuse(http.StatusForbidden, "%s needs %s on the %s for this.", v.caller.Principal, action.Operation, map[kmsg.ACLResourceType]string{
		kmsg.ACLResourceTypeTopic: "topic", kmsg.ACLResourceTypeGroup: "group", kmsg.ACLResourceTypeCluster: "cluster",
	}[action.Type])
}

// topic returns the topic that the request names. A caller without the right does not learn whether it exists.
func (v visit) topic(operation kmsg.ACLOperation) (metadata.Topic, error) {
	name := v.query.Get("topic")
	if err := v.need(onTopic(operation, name)); err != nil {
		return metadata.Topic{}, err
	}
	topic, exists := v.image.Topic(name)
	if !exists {
		return topic, refuse(http.StatusNotFound, "There is no topic %.249q.", name)
	}
	return topic, nil
}
