package cli

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
)

func TestOnlyWhatNoCoordinatorWillEndIsHanging(t *testing.T) {
	producer, here, elsewhere := kadm.DescribedProducer{Topic: "t"}, kadm.TopicsSet{"t": {0: {}}}, kadm.TopicsSet{"t": {1: {}}}
	for _, c := range []struct {
		known *kadm.DescribedTransaction
		want  transactionState
	}{
		{nil, transactionHanging},
		{&kadm.DescribedTransaction{State: "Ongoing", Topics: here}, transactionOngoing},
		{&kadm.DescribedTransaction{State: "Ongoing", Topics: elsewhere}, transactionHanging},
		{&kadm.DescribedTransaction{State: "PrepareCommit"}, transactionCommitting},
		{&kadm.DescribedTransaction{State: "PrepareAbort"}, transactionAborting},
		{&kadm.DescribedTransaction{State: "PrepareEpochFence"}, transactionAborting},
		{&kadm.DescribedTransaction{State: "CompleteCommit"}, transactionHanging},
	} {
		if got := classifyTransaction(producer, c.known).State; got != c.want {
			t.Errorf("%+v is %s, not %s", c.known, got, c.want)
		}
	}
}
