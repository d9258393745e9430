package outriggertest

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync"
	"testing"
	"time"

	"outrigger.example/outrigger"
	"outrigger.example/outrigger/internal/kit"
)

// No step of a sound sandbox takes this long, even on a busy machine.
const patience = 30 * time.Second

var readTopic = kit.ReadTopic.(func(context.Context, *outrigger.Client, string) ([]*outrigger.Record, error))

// SandboxConfig says what a sandbox starts with.
type SandboxConfig struct {
	// Topics are created. Each is NAME or NAME:PARTITIONS.
	Topics []string
	// ConfigFile is a sidecar's TOML file. The sandbox takes its named subscriptions, and creates their topics and
	// dead-letter topics.
	ConfigFile string
	// Binary is the sidecar's program. Default: $OUTRIGGER_BINARY, or else outrigger on the PATH.
	Binary string
}

// A Sandbox is a sidecar with an embedded broker, which allows publishing. A method that fails ends the test with
// Fatal, so call them from the test's own goroutine.
type Sandbox struct {
	// Address is for [outrigger.Config], HTTPAddress has the probes and metrics, and Brokers is for Kafka's clients.
	Address, HTTPAddress, Brokers string
	// Client is connected to the sandbox, and is closed with it.
	Client *outrigger.Client

	t       testing.TB
	binary  string
	process *exec.Cmd
	stdin   io.Closer    // The sandbox exits when this closes, so it cannot outlive a test that is killed.
	log     bytes.Buffer // To be read only once the process has ended.
	closing sync.Once
}

// StartSandbox returns a sandbox that is ready. It is closed when the test ends, and its log is shown if the test has
// failed.
func StartSandbox(t testing.TB, config SandboxConfig) *Sandbox {
	t.Helper()
	binary, err := exec.LookPath(cmp.Or(config.Binary, os.Getenv("OUTRIGGER_BINARY"), "outrigger"))
	if err != nil {
		t.Fatalf("outriggertest: %v. Install the sidecar with `cargo install --locked --path .` in its checkout, "+
			"or name its program in OUTRIGGER_BINARY.", err)
	}
	s := &Sandbox{t: t, binary: binary}
	if err := s.start(config); err != nil {
		s.Close()
		t.Fatalf("outriggertest: the sandbox did not start: %v\n%s", err, &s.log)
	}
	t.Cleanup(func() {
		if s.Close(); t.Failed() {
			t.Logf("The sandbox's log:\n%s", &s.log)
		}
	})
	return s
}

func (s *Sandbox) start(config SandboxConfig) error {
	process := exec.Command(s.binary, "sandbox")
	for _, topic := range config.Topics {
		process.Args = append(process.Args, "--topic", topic)
	}
	if config.ConfigFile != "" {
		process.Args = append(process.Args, "--config", config.ConfigFile)
	}
	process.Stderr, process.WaitDelay = &s.log, time.Second
	stdin, err := process.StdinPipe()
	if err != nil {
		return err
	}
	stdout, err := process.StdoutPipe()
	if err != nil {
		return err
	}
	if err := process.Start(); err != nil {
		return err
	}
	s.process, s.stdin = process, stdin

	overdue := time.AfterFunc(patience, func() { _ = stdout.Close() })
	line, err := bufio.NewReader(stdout).ReadBytes('\n')
	if !overdue.Stop() {
		return fmt.Errorf("it was not ready after %v", patience)
	} else if err != nil {
		s.Close()
		return fmt.Errorf("it ended with %v", process.ProcessState)
	}
	var ready struct{ Address, HTTP, Brokers string }
	if err := json.Unmarshal(line, &ready); err != nil || ready.Address == "" {
		return fmt.Errorf("it printed %q in place of its addresses", line)
	}
	s.Address, s.HTTPAddress, s.Brokers = ready.Address, ready.HTTP, ready.Brokers
	s.Client, err = outrigger.NewClient(outrigger.Config{Address: s.Address})
	return err
}

// Publish writes records to topic.
func (s *Sandbox) Publish(topic string, records ...outrigger.NewRecord) []outrigger.PublishResult {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	results, err := s.Client.Publish(ctx, topic, records...)
	if err != nil {
		s.t.Fatal(err)
	}
	return results
}

// Read returns all records of topic, such as a handler's output or its dead letters, by partition and offset.
func (s *Sandbox) Read(topic string) []*outrigger.Record {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	records, err := readTopic(ctx, s.Client, topic)
	if err != nil {
		s.t.Fatalf("outriggertest: reading %s: %v", topic, err)
	}
	return records
}

// WaitUntilDone returns once group has committed all that is in its topics. If that takes longer than timeout, the test
// fails with what is left and why. Zero means 30 s.
func (s *Sandbox) WaitUntilDone(group string, timeout time.Duration) {
	s.t.Helper()
	limit := fmt.Sprintf("%dms", cmp.Or(timeout, patience).Milliseconds())
	wait := exec.Command(s.binary, "wait", "--address", s.Address, "--group", group, "--timeout", limit)
	if output, err := wait.CombinedOutput(); err != nil {
		s.t.Fatalf("outriggertest: waiting for the group %s: %v\n%s", group, err, output)
	}
}

// Close ends the sandbox before the test does. Let its consumers return first.
func (s *Sandbox) Close() {
	s.closing.Do(func() {
		if s.Client != nil {
			_ = s.Client.Close()
		}
		if s.process != nil {
			_ = s.stdin.Close()
			overdue := time.AfterFunc(patience, func() { _ = s.process.Process.Kill() })
			defer overdue.Stop()
			_ = s.process.Wait()
		}
	})
}
