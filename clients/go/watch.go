package outrigger

import (
	"fmt"
	"time"

	pb "outrigger.example/outrigger/outriggerv1"
)

const (
	// How often the running calls are looked at, which spares each of them a timer.
	lookInterval = 250 * time.Millisecond
	// A call that has run for this long is not a quick one, and work that has waited as long beside it goes back.
	patience = time.Second
)

// look times calls out, reports those that hang, and gives back what cannot start.
func (s *session) look() {
	now, anyLong := time.Now(), false
	for _, j := range s.lanes.runningJobs() {
		// The job may be of an earlier stream.
		anyLong = j.session.lookAt(j, now) || anyLong
	}
	if anyLong {
		s.giveBack(now)
	}
	s.reopen()
}

// lookAt reports whether the job is in a long call.
func (s *session) lookAt(j *job, now time.Time) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if j.running == nil {
		return false
	}
	age := now.Sub(j.startedAt)
	if !j.timedOut && age >= s.options.HandlerTimeout {
		s.cancelCall(j, s.timeoutError())
		j.timedOut, j.hangsAt = true, now.Add(cancelGrace)
	} else if !j.hangsAt.IsZero() && !now.Before(j.hangsAt) {
		j.hangsAt = time.Time{}
		s.log.Warn(fmt.Sprintf("outrigger: the handler of %s was cancelled and has not ended, so the client is unhealthy", j))
		for b, records := range heldRuns(j.running) {
			if j.timedOut {
				s.outbox.settle(&pb.Settlement{
					Batch: b.id, Offsets: offsets(records), Outcome: pb.Outcome_OUTCOME_EXTEND,
					Hung: true, Reason: s.timeoutError().Error(),
				})
			}
		}
	}
	return age >= patience
}

// giveBack releases work that has waited too long for a slot or for its lane, so that another client can have it.
func (s *session) giveBack(now time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	overdue := s.lanes.removeWaiting(func(j *job) bool { return now.Sub(j.parcel.arrivedAt) >= patience })
	// While a slot is free the window stays open for other lanes, and a blocked one may come again to wait its time.
	if len(overdue) > 0 && s.lanes.full() && s.inForce != nil && !s.draining && !s.shut.Swap(true) {
		s.setWindow(0)
	}
	// The sidecar sends partitions again in the order of their release, so each gets its turn.
	for _, j := range overdue {
		if j.session == s {
			s.release(j)
		}
	}
}

// reopen takes batches again, if the window was shut for want of a slot and there is one now.
func (s *session) reopen() {
	if !s.shut.Load() {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	// A window would go ahead of a not-now that has just put off the subscription.
	if !s.draining && !s.lanes.full() && !time.Now().Before(s.releasingUntil) && s.shut.Swap(false) {
		s.openWindow()
	}
}

// cancelCalls follows drain. Each call keeps its records until it returns, and they are released then.
func (s *session) cancelCalls() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, b := range s.held {
		for _, j := range b.parcel.jobs {
			s.cancelCall(j, nil)
		}
	}
}

func (s *session) cancelCall(j *job, cause error) {
	if j.running != nil && !j.cancelled {
		j.cancelled, j.hangsAt = true, time.Now().Add(cancelGrace)
		s.client.health.cancelled(j)
		j.ctx.cancel(cause)
	}
}

func (s *session) timeoutError() error {
	return fmt.Errorf("the handler timed out after %g s", s.options.HandlerTimeout.Seconds())
}
