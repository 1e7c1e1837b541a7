package cli

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/internal/task"
)

const coordinatorPause = 100 * time.Millisecond

// askCoordinators calls ask again while a coordinator is being chosen or is loading, which the client does not do for
// a request to several. It leaves half of the time that ctx has, which must be bounded, for what comes next.
func askCoordinators(ctx context.Context, ask func() error) error {
	deadline, _ := ctx.Deadline()
	ctx, cancel := context.WithTimeout(ctx, time.Until(deadline)/2)
	defer cancel()
	for {
		err := ask()
		if shards, ok := errors.AsType[*kadm.ShardErrors](err); ok {
			err = shards.Errs[0].Err
		}
		if !errors.Is(err, kerr.CoordinatorNotAvailable) && !errors.Is(err, kerr.CoordinatorLoadInProgress) && !errors.Is(err, kerr.NotCoordinator) {
			return err
		}
		if task.Sleep(ctx, coordinatorPause) != nil {
			return err
		}
	}
}
