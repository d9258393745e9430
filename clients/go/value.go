package outrigger

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"reflect"
	"strings"
	"unicode/utf8"
)

// JSON returns a Handler that reads each value with [Decode], and passes it to handle.
func JSON[T any](handle func(ctx context.Context, record *Record, value T) error) Handler {
	return func(ctx context.Context, record *Record) error {
		value, err := Decode[T](record)
		if err != nil {
			return err
		}
		return handle(ctx, record, value)
	}
}

// Decode unmarshals the record's value as encoding/json does, and then calls the method `Validate() error` if T has
// one. Unknown fields are accepted. A tombstone gives the zero T, so use a pointer to tell it from other values.
//
// The error is ready to be returned by a handler, or given to [Record.Fail]. It is a [Reject] if the value does not fit
// T, and never quotes the value. JSON's null fits only an interface, a map, a slice or a [json.Unmarshaler]. The error
// is [Fatal] if the fault is T's own, as with a field that is a channel.
//
// Where T has an `any`, no number is changed. Most are float64, as usual. An integer beyond ±(2^53-1) is a *big.Int, and
// a decimal that a float64 would round is a [json.Number]. [json.Marshal] writes both back exactly. A type with its own
// UnmarshalJSON reads its numbers itself.
func Decode[T any](record *Record) (T, error) {
	var value, zero T
	if record.Value == nil {
		return zero, nil
	}
	if !utf8.Valid(record.Value) {
		return zero, misfit[T]("it is not UTF-8", nil)
	}
	if err := unmarshalExactly(record.Value, &value); err != nil {
		return zero, explain[T](err)
	}
	if string(bytes.TrimSpace(record.Value)) == "null" && !takesNull(reflect.TypeFor[T]()) {
		return zero, misfit[T]("it is null", nil)
	}
	// The first finds the methods of a struct, and the second those of a T that is a pointer itself.
	checked, ok := any(&value).(validator)
	if !ok {
		checked, ok = any(value).(validator)
	}
	if ok {
		if err := checked.Validate(); isFatal(err) {
			return zero, err
		} else if err != nil {
			return zero, misfit[T](fmt.Sprint(err), err)
		}
	}
	return value, nil
}

type validator interface{ Validate() error }

func takesNull(t reflect.Type) bool {
	kind := t.Kind()
	return kind == reflect.Interface || kind == reflect.Map || kind == reflect.Slice || decodesItself(t)
}

// explain has words of its own, since the errors of encoding/json and of types such as time.Time quote their input.
func explain[T any](err error) error {
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return misfit[T](fmt.Sprintf("it is not JSON, as of byte %d", syntax.Offset), err)
	}
	mismatch, isMismatch := errors.AsType[*json.UnmarshalTypeError](err)
	switch {
	case err == io.ErrUnexpectedEOF || err == errMoreFollows:
		return misfit[T]("it is not one whole JSON value", err)
	case isMismatch && !takesJSON(mismatch.Type):
		return Fatal(fmt.Errorf("the type %v cannot be read from JSON, since no value fits %v", reflect.TypeFor[T](), mismatch.Type))
	case strings.HasPrefix(err.Error(), "json: cannot set embedded pointer"):
		return Fatal(fmt.Errorf("the type %v cannot be read from JSON: %w", reflect.TypeFor[T](), err))
	case isMismatch:
		where := "it"
		if mismatch.Field != "" {
			where = "the field " + mismatch.Field
		}
		kind, _, _ := strings.Cut(mismatch.Value, " ")
		return misfit[T](fmt.Sprintf("%s is a JSON %s that %v cannot hold", where, kind, mismatch.Type), err)
	default:
		return misfit[T](fmt.Sprintf("a part of it was refused with a %T", err), err)
	}
}

// takesJSON reports whether encoding/json can put anything but null into t.
func takesJSON(t reflect.Type) bool {
	if t == nil || decodesItself(t) {
		return true
	}
	switch t.Kind() {
	case reflect.Chan, reflect.Func, reflect.Complex64, reflect.Complex128, reflect.UnsafePointer:
		return false
	case reflect.Interface:
		return t.NumMethod() == 0
	case reflect.Map:
		key := reflect.Zero(t.Key())
		return key.Kind() == reflect.String || key.CanInt() || key.CanUint() || decodesItself(t.Key())
	default:
		return true
	}
}

func misfit[T any](why string, cause error) error {
	return Reject(&misfitError{fmt.Sprintf("the value does not fit %v: %s", reflect.TypeFor[T](), why), cause})
}

// A misfitError has a cause that errors.As can find, and that its text leaves out.
type misfitError struct {
	text  string
	cause error
}

func (e *misfitError) Error() string { return e.text }
func (e *misfitError) Unwrap() error { return e.cause }
