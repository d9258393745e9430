package outrigger

import (
	"bytes"
	"encoding"
	"encoding/json"
	"errors"
	"math"
	"math/big"
	"reflect"
	"strconv"
	"strings"
)

const (
	maxSafeInteger = 1<<53 - 1
	// A float64 keeps any number of this many digits, unless its exponent has three.
	safeDigits = 15
	// A longer integer stays a json.Number, since the time to make a big.Int grows faster than its length.
	maxIntegerDigits = 10_000
)

var errMoreFollows = errors.New("more follows the JSON value")

// unmarshalExactly is json.Unmarshal, except that an `any` gets a float64 only for a number that this keeps.
func unmarshalExactly(data []byte, into any) error {
	if !hasInexactNumber(data) {
		return json.Unmarshal(data, into)
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	if err := decoder.Decode(into); err != nil {
		return err
	}
	if len(bytes.TrimLeft(data[decoder.InputOffset():], " \t\r\n")) > 0 {
		return errMoreFollows
	}
	narrowWithin(reflect.ValueOf(into).Elem())
	return nil
}

// hasInexactNumber does not tell strings from the rest. A number within one costs only the slower way of reading.
func hasInexactNumber(data []byte) bool {
	for i := 0; i < len(data); i++ {
		if !isDigit(data[i]) {
			continue
		}
		start, exponent := i, len(data)
		for ; i < len(data) && (isDigit(data[i]) || strings.IndexByte(".eE+-", data[i]) >= 0); i++ {
			if data[i] == 'e' || data[i] == 'E' {
				exponent = i
			}
		}
		if i-start > safeDigits || i-exponent > 3 {
			if _, changed := asFloat(string(data[start:i])); changed {
				return true
			}
		}
	}
	return false
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

func isInteger(number string) bool { return !strings.ContainsAny(number, ".eE") }

// asFloat reports whether text is a number that the float64 does not stand for exactly.
func asFloat(text string) (f float64, changed bool) {
	f, err := strconv.ParseFloat(text, 64)
	switch {
	case err != nil:
		return f, errors.Is(err, strconv.ErrRange)
	case len(text) <= safeDigits && !strings.ContainsAny(text, "eE"):
		return f, false
	case isInteger(text):
		return f, math.Abs(f) > maxSafeInteger
	default:
		// The two are too close to have the same digits at different scales.
		return f, significantDigits(text) != significantDigits(strconv.FormatFloat(f, 'e', -1, 64))
	}
}

func significantDigits(number string) string {
	if exponent := strings.IndexAny(number, "eE"); exponent >= 0 {
		number = number[:exponent]
	}
	return strings.Trim(strings.Replace(number, ".", "", 1), "-0")
}

// narrow gives each json.Number in untyped JSON the type that Decode promises.
func narrow(value any) any {
	switch value := value.(type) {
	case json.Number:
		text := string(value)
		if f, changed := asFloat(text); !changed {
			return f
		} else if isInteger(text) && len(text) <= maxIntegerDigits {
			integer, _ := new(big.Int).SetString(text, 10)
			return integer
		}
	case []any:
		for i, each := range value {
			value[i] = narrow(each)
		}
	case map[string]any:
		for name, each := range value {
			value[name] = narrow(each)
		}
	}
	return value
}

// narrowWithin calls narrow for each `any` that encoding/json has filled in v, which must be addressable.
func narrowWithin(v reflect.Value) {
	if !mayHoldAny(v.Type()) {
		return
	}
	switch v.Kind() {
	case reflect.Interface:
		if !v.IsNil() && v.CanSet() {
			v.Set(reflect.ValueOf(narrow(v.Interface())))
		}
	case reflect.Pointer:
		if !v.IsNil() {
			narrowWithin(v.Elem())
		}
	case reflect.Struct:
		for i := range v.NumField() {
			narrowWithin(v.Field(i))
		}
	case reflect.Slice, reflect.Array:
		for i := 0; mayHoldAny(v.Type().Elem()) && i < v.Len(); i++ {
			narrowWithin(v.Index(i))
		}
	case reflect.Map:
		element := reflect.New(v.Type().Elem()).Elem()
		for entry := v.MapRange(); mayHoldAny(element.Type()) && entry.Next(); {
			element.SetIterValue(entry)
			narrowWithin(element)
			v.SetMapIndex(entry.Key(), element)
		}
	}
}

// mayHoldAny leaves out the types that decode themselves, since only they can have built a cycle.
func mayHoldAny(t reflect.Type) bool {
	switch t.Kind() {
	case reflect.Interface, reflect.Pointer, reflect.Struct, reflect.Slice, reflect.Array, reflect.Map:
		return !decodesItself(t)
	default:
		return false
	}
}

func decodesItself(t reflect.Type) bool {
	pointer := reflect.PointerTo(t)
	return pointer.Implements(reflect.TypeFor[json.Unmarshaler]()) || pointer.Implements(reflect.TypeFor[encoding.TextUnmarshaler]())
}
