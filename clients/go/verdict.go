package outrigger

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	pb "outrigger.example/outrigger/outriggerv1"
)

// Reject marks err as one that no retry would mend, so the record is dead-lettered, or else parked. The result may be
// wrapped further. It is a reject even if err is nil.
func Reject(err error) error {
	return &verdict{error: orText(err, "rejected"), outcome: pb.Outcome_OUTCOME_REJECT}
}

// RetryAfter marks err so that the record comes again after delay, and not after the subscription's back-off. A delay
// over 30 days is cut to that. The result may be wrapped further. It is a retry even if err is nil.
func RetryAfter(err error, delay time.Duration) error {
	return &verdict{error: orText(err, "to be retried"), outcome: pb.Outcome_OUTCOME_RETRY, delay: delay}
}

// NotNow marks err as no failure: the record cannot be done yet, as after an API's Retry-After. It comes again after
// delay (at most 30 days), and no attempt is counted. Zero means InitialBackoff, or the first of RetryDelays. The
// result may be wrapped further. It puts the record off even if err is nil.
func NotNow(err error, delay time.Duration) error {
	return &verdict{error: orText(err, "not now"), outcome: pb.Outcome_OUTCOME_NOT_NOW, delay: delay}
}

// NotNowForSubscription is like [NotNow], but the sidecar sends no record at all until delay has passed, and this
// consumer gives back all that it has not started.
func NotNowForSubscription(err error, delay time.Duration) error {
	return &verdict{error: orText(err, "not now"), outcome: pb.Outcome_OUTCOME_NOT_NOW, delay: delay, whole: true}
}

// Fatal marks err as a reason to stop: the consumer drains, and returns an error that wraps err. The record costs no
// attempt. The result may be wrapped further. It stops the consumer even if err is nil, and so does [runtime.Goexit].
func Fatal(err error) error {
	return &fatal{orText(err, "fatal")}
}

type fatal struct{ error }

func (f *fatal) Unwrap() error { return f.error }

type verdict struct {
	error
	outcome pb.Outcome
	delay   time.Duration
	whole   bool // Whether the whole subscription is put off.
}

func (v *verdict) Unwrap() error { return v.error }

func orText(err error, text string) error {
	if err == nil {
		return errors.New(text)
	}
	return err
}

// find is like errors.AsType, but survives a nil pointer that was returned as an error, whose Unwrap panics.
func find[E error](err error) (found E, ok bool) {
	if err == nil {
		return found, false
	}
	defer func() { _ = recover() }()
	return errors.AsType[E](err)
}

func isFatal(err error) bool {
	_, is := find[*fatal](err)
	return is
}

func isNotNow(err error) bool { return !isFatal(err) && outcomeOf(err) == pb.Outcome_OUTCOME_NOT_NOW }
func isReject(err error) bool { return outcomeOf(err) == pb.Outcome_OUTCOME_REJECT }

func outcomeOf(err error) pb.Outcome {
	if v, ok := find[*verdict](err); ok {
		return v.outcome
	}
	return pb.Outcome_OUTCOME_RETRY
}

// setBack turns a settlement into the retry, reject or not-now for err. A delay out of range, or a reason that is not
// UTF-8, would end the stream.
func setBack(settlement *pb.Settlement, err error) {
	reason := fmt.Sprint(err) // Unlike err.Error, it survives a nil pointer.
	settlement.Reason = strings.ToValidUTF8(reason[:min(len(reason), 1024)], "\uFFFD")
	settlement.Outcome = outcomeOf(err)
	if v, ok := find[*verdict](err); ok && v.outcome != pb.Outcome_OUTCOME_REJECT {
		settlement.Delay, settlement.WholeSubscription = durationpb.New(min(max(v.delay, 0), maxWait)), v.whole
	}
}
