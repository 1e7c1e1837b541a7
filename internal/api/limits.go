package api

import (
	"fmt"
	"sync"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/metadata"
)

// maxEntries bounds the elements of all the lists in one request: topics, partitions, groups, settings.
const maxEntries = metadata.MaxPartitions + 50_000

// Estimates of the memory that answering takes, which is reserved in the connections' budget first.
const (
	// entryBytes is for an element of a request, or a partition of an answer, decoded and encoded.
	entryBytes = 256
	// descriptionBytes is for the settings of one resource.
	descriptionBytes = 16 << 10
	// listingBytes is for an answer whose size is not known until it is made.
	listingBytes = 1 << 20
	// jsonFactor times its size is for one of Cordwood's own requests.
	jsonFactor = 4
	// maxAnswerBytes keeps an overestimate from being taken at its word.
	maxAnswerBytes = maxEntries * entryBytes
)

// maxUncountedBytes is the size up to which a request cannot hold enough elements to matter.
const maxUncountedBytes = 256

var errTooManyEntries = fmt.Errorf("its lists hold more than %d elements; split it", maxEntries)

type keyVersion struct {
	key     kmsg.Key
	version int16
}

// shapes maps a keyVersion to its *shape.
var shapes sync.Map

func takeCensus(of keyVersion, flexible bool, body []byte) census {
	known, ok := shapes.Load(of)
	if !ok {
		known, _ = shapes.LoadOrStore(of, new(shapeOf(of.key, of.version)))
	}
	counted := census{Reader: kbin.Reader{Src: body}, flexible: flexible}
	counted.pass(known.(*shape))
	return counted
}

// decode refuses a request with too many elements, and otherwise waits for the memory that it and its
// answer will take.
func decode[Request kmsg.Request](c call, body []byte) (request Request, _ error) {
	var counted census
	if len(body) > maxUncountedBytes {
		if counted = takeCensus(keyVersion{c.route.key, c.version}, c.flexible(), body); counted.elements > maxEntries {
			return request, errTooManyEntries
		}
	}
	requestBytes := counted.elements*entryBytes + 2*counted.textBytes
	if err := c.client.Reserve(requestBytes); err != nil {
		return request, err
	}
	request = c.route.key.Request().(Request)
	request.SetVersion(c.version)
	if err := request.ReadFrom(body); err != nil {
		return request, errMalformed
	}
	return request, c.client.Reserve(max(requestBytes, min(c.answerBytes(request), maxAnswerBytes)))
}

// answerBytes estimates the answers that can be far larger than their requests.
func (c call) answerBytes(request kmsg.Request) int {
	everything := func() int {
		image := c.replicas.Image()
		return (image.TopicCount() + image.PartitionCount()) * entryBytes
	}
	switch request := request.(type) {
	case *kmsg.MetadataRequest:
		if request.Topics == nil || c.version == 0 && len(request.Topics) == 0 {
			return everything()
		}
		return min(namedPartitions(c.replicas.Image(), request.Topics)*entryBytes, everything())
	case *kmsg.DescribeConfigsRequest:
		return len(request.Resources) * descriptionBytes
	case *kmsg.DescribeTopicPartitionsRequest:
		return min(int(c.settings.MaxRequestPartitions)*entryBytes, everything())
	case *kmsg.OffsetFetchRequest:
		return wholeGroups(request) * everything()
	case *kmsg.DescribeLogDirsRequest, *kmsg.ElectLeadersRequest, *kmsg.ListConfigResourcesRequest, *kmsg.ListPartitionReassignmentsRequest:
		return everything()
	case *kmsg.ListGroupsRequest:
		return c.groups.Count() * entryBytes
	case *kmsg.ListTransactionsRequest:
		return c.transactions.Count() * entryBytes
	case *kmsg.DescribeACLsRequest:
		return c.replicas.Image().ACLCount() * entryBytes
	case *kmsg.DescribeGroupsRequest, *kmsg.ConsumerGroupDescribeRequest, *kmsg.DescribeProducersRequest, *kmsg.DescribeTransactionsRequest,
		*kmsg.DeleteACLsRequest, *kmsg.DescribeClientQuotasRequest, *kmsg.DescribeUserSCRAMCredentialsRequest:
		return listingBytes
	}
	return 0
}

func namedPartitions(image *metadata.Image, topics []kmsg.MetadataRequestTopic) (count int) {
	for _, asked := range topics {
		topic, found := image.TopicByID(asked.TopicID)
		if !found && asked.Topic != nil {
			topic, _ = image.Topic(*asked.Topic)
		}
		count += int(topic.PartitionCount)
	}
	return count
}

// wholeGroups counts the groups of which every offset is asked for.
func wholeGroups(request *kmsg.OffsetFetchRequest) (count int) {
	if len(request.Groups) == 0 && request.Topics == nil {
		return 1
	}
	for _, group := range request.Groups {
		if group.Topics == nil {
			count++
		}
	}
	return count
}
