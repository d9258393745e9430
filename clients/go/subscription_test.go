package outrigger

import (
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	pb "outrigger.example/outrigger/outriggerv1"
)

func TestRetryDelaysAreSentWithTheirZerosAndNoBackoff(t *testing.T) {
	for _, delays := range [][]time.Duration{{0}, {0, 1500 * time.Millisecond, 0, 30 * 24 * time.Hour}} {
		wire, err := proto.Marshal(Subscription{RetryDelays: delays}.proto())
		if err != nil {
			t.Fatal(err)
		}
		sent := &pb.Subscription{}
		if err := proto.Unmarshal(wire, sent); err != nil {
			t.Fatal(err)
		}

		var got []time.Duration
		for _, delay := range sent.GetRetry().GetDelays() {
			got = append(got, delay.AsDuration())
		}
		if !slices.Equal(got, delays) || sent.Retry.InitialBackoff != nil || sent.Retry.MaxBackoff != nil {
			t.Errorf("for %v, the policy is %v", delays, sent.Retry)
		}
	}
}

func TestNoRetryDelaysAreNoPolicy(t *testing.T) {
	for _, delays := range [][]time.Duration{nil, {}} {
		if retry := (Subscription{Name: "billing", RetryDelays: delays}).proto().Retry; retry != nil {
			t.Errorf("the policy is %v", retry)
		}
	}
}
