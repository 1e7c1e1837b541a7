package cli

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"sync"
	"syscall"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/doctor"
	"github.com/cordwood/cordwood/internal/extension"
)

// maxProbes is how many addresses are tried at once.
const maxProbes = 32

var errUnidentified = errors.New("the broker will not say which it is")

// observeAddresses connects to each broker where it says that it is, as any client would next, and asks who is there.
func (c *doctorCommand) observeAddresses(ctx context.Context, client *kgo.Client, cluster *kmsg.MetadataResponse, o *doctor.Observations) {
	o.Addresses = make([]doctor.Address, len(cluster.Brokers))
	errs, slots := make([]error, len(cluster.Brokers)), make(chan struct{}, maxProbes)
	var probing sync.WaitGroup
	for i, b := range cluster.Brokers {
		a := &o.Addresses[i]
		a.Node, a.Address = b.NodeID, net.JoinHostPort(b.Host, strconv.Itoa(int(b.Port)))
		slots <- struct{}{}
		probing.Go(func() {
			defer func() { <-slots }()
			ctx, cancel := context.WithTimeout(ctx, c.client.timeout/3)
			defer cancel()
			if a.Reached, errs[i] = probe(ctx, client, clusterIDOf(cluster), *a); errs[i] != nil && ctx.Err() != nil {
				errs[i] = fmt.Errorf("no answer in Kafka's protocol within %s", exactDuration(c.client.timeout/3))
			}
		})
	}
	probing.Wait()
	for i, err := range errs {
		if errno, isErrno := errors.AsType[syscall.Errno](err); isErrno {
			err = errno
		}
		if errors.Is(err, errUnidentified) {
			o.Skip(doctor.Addresses, "telling Kafka's brokers apart needs DESCRIBE_CONFIGS on the cluster")
		} else if err != nil {
			o.Addresses[i].Error = err.Error()
		}
	}
	slices.SortFunc(o.Addresses, func(a, b doctor.Address) int { return int(a.Node) - int(b.Node) })
}

func clusterIDOf(cluster *kmsg.MetadataResponse) string {
	if cluster.ClusterID == nil {
		return ""
	}
	return *cluster.ClusterID
}

// probe says who is at an address, unless that is the right broker.
func probe(ctx context.Context, like *kgo.Client, clusterID string, a doctor.Address) (stranger string, _ error) {
	client, err := kgo.NewClient(append(slices.Clone(like.Opts()), kgo.SeedBrokers(a.Address))...)
	if err != nil {
		return "", err
	}
	defer client.Close()
	broker := client.SeedBrokers()[0]
	cluster, err := askBrokers(ctx, broker)
	if err != nil {
		return "", err
	} else if other := clusterIDOf(cluster); other != clusterID {
		return fmt.Sprintf("another cluster, %q", other), nil
	}
	identity, err := extension.Identify.Send(ctx, broker, struct{}{})
	switch {
	case errors.Is(err, extension.ErrUnsupported):
		return probeKafka(ctx, broker, a.Node)
	case err == nil && identity.Node != a.Node:
		return fmt.Sprintf("broker %d", identity.Node), nil
	}
	return "", err
}

// probeKafka relies on a broker of Kafka's refusing to describe another's settings.
func probeKafka(ctx context.Context, broker *kgo.Broker, node int32) (stranger string, _ error) {
	response, err := (&kmsg.DescribeConfigsRequest{Resources: []kmsg.DescribeConfigsRequestResource{
		{ResourceType: kmsg.ConfigResourceTypeBroker, ResourceName: strconv.Itoa(int(node)), ConfigNames: []string{"broker.id"}},
	}}).RequestWith(ctx, broker)
	switch {
	case err != nil:
		return "", err
	case len(response.Resources) == 1 && response.Resources[0].ErrorCode == 0:
		return "", nil
	case len(response.Resources) == 1 && response.Resources[0].ErrorCode == kerr.InvalidRequest.Code:
		return "another broker", nil
	}
	return "", errUnidentified
}
