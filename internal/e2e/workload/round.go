package workload

import (
	"fmt"
	"math/rand/v2"
	"time"
)

// Round loads the running broker, crashes it, restarts it and audits it. In some rounds the restart is
// crashed too, at any point up to the time that the last one took. The load lasts for a random
// time up to maxLoad. Crash must end the process and leave its directory ready for the next start.
func (w *Workload) Round(maxLoad time.Duration, crash func() error) error {
	if err := w.Run(maxLoad/8+rand.N(maxLoad-maxLoad/8), crash); err != nil {
		return err
	}
	for w.lastStart > 0 && rand.IntN(4) == 0 {
		if err := w.broker.Launch(); err != nil {
			return err
		}
		time.Sleep(rand.N(w.lastStart))
		if !w.broker.Running() {
			return fmt.Errorf("the broker ended by itself as it started: %w", w.broker.Wait())
		}
		if err := crash(); err != nil {
			return err
		}
		w.Report.CrashedStarts.Add(1)
	}
	return w.Restart()
}

// Restart starts the broker and audits it.
func (w *Workload) Restart() error {
	began := time.Now()
	if err := w.broker.Start(); err != nil {
		return err
	}
	w.lastStart = time.Since(began)
	return w.Audit()
}
