package outriggertest

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// A witness turns Fatalf into a panic, which the real test can catch.
type witness struct{ testing.TB }

func (witness) Fatalf(format string, arguments ...any) {
	panic(fmt.Sprintf(format, arguments...))
}

func failureToStart(t *testing.T, config SandboxConfig) (message string) {
	defer func() { message = fmt.Sprint(recover()) }()
	StartSandbox(witness{t}, config)
	return ""
}

func TestSandboxThatCannotStartSaysWhy(t *testing.T) {
	missing, failing := filepath.Join(t.TempDir(), "missing"), filepath.Join(t.TempDir(), "failing")
	if err := os.WriteFile(failing, []byte("#!/bin/sh\necho \"refused $*\" >&2\nexit 2\n"), 0o700); err != nil {
		t.Fatal(err)
	}
	for binary, want := range map[string]string{
		missing: "cargo install",
		failing: "exit status 2\nrefused sandbox --topic orders:3 --config a.toml",
	} {
		message := failureToStart(t, SandboxConfig{Binary: binary, Topics: []string{"orders:3"}, ConfigFile: "a.toml"})

		if !strings.Contains(message, want) {
			t.Errorf("the message is %q", message)
		}
	}
}
