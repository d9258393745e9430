package outrigger

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"math/big"
	"math/rand/v2"
	"strings"
	"testing"
	"time"
)

func read[T any](value string) (T, error) {
	return Decode[T](&Record{Value: []byte(value)})
}

func TestNumberGetsAnExactTypeOnlyIfItNeedsOne(t *testing.T) {
	for want, numbers := range map[string]string{
		"float64":     "0 -0 7 2.50 0.1 1E21 1e-7 0e999 5e-324 9007199254740991 -9007199254740991 0.30000000000000004",
		"*big.Int":    "9007199254740992 -9007199254740993 123456789012345678901234567890",
		"json.Number": "0.1234567890123456789012345 123456789012345678.5 1e400 1e-400 4e-324 " + strings.Repeat("7", 10_001),
	} {
		for number := range strings.FieldsSeq(numbers) {
			// The second has a neighbour that makes Decode take its slower way.
			for _, value := range []string{"[" + number + "]", "[" + number + ",1e999]"} {
				if got, err := read[[]any](value); err != nil || fmt.Sprintf("%T", got[0]) != want {
					t.Errorf("%.50s gives %#v and %v", value, got, err)
				}
			}
		}
	}
}

func TestNoNumberChangesOnItsWayThroughAny(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 0))
	for range 5000 {
		number := fmt.Sprint(oneOf(r, "", "-"), r.Uint64()>>r.IntN(64),
			oneOf(r, "", fmt.Sprint(".", r.Uint64()>>r.IntN(64))), oneOf(r, "", fmt.Sprint("e", r.IntN(700)-350)))
		number = oneOf(r, number, fmt.Sprint(math.Float64frombits(r.Uint64()>>2)))

		value, err := read[any](number)
		written, _ := json.Marshal(value)

		before, _ := new(big.Rat).SetString(number)
		if after, ok := new(big.Rat).SetString(string(written)); err != nil || !ok || before.Cmp(after) != 0 {
			t.Fatalf("%s became %s, with the error %v", number, written, err)
		}
	}
}

func TestEachAnyInATypeKeepsItsNumbers(t *testing.T) {
	type inner struct{ Any any }
	type outer struct {
		inner
		Pointer *inner
		Map     map[string]inner
		Array   [1]map[string]any
		Number  json.Number
		Float   float64
		Time    time.Time
	}
	value := `{"Any":[N,1],"Pointer":{"Any":N},"Map":{"a":{"Any":N}},"Array":[{"b":{"c":N}}],"Number":1,"Float":0.5,"Time":"2020-01-02T03:04:05Z"}`
	value = strings.ReplaceAll(strings.ReplaceAll(value, ":N", ":9007199254740993"), "[N", "[9007199254740993")

	got, err := read[outer](value)

	written, _ := json.Marshal(got)
	types := fmt.Sprintf("%T %T %T %T", got.Any.([]any)[1], got.Pointer.Any, got.Map["a"].Any, got.Array[0]["b"].(map[string]any)["c"])
	if err != nil || string(written) != value || types != "float64 *big.Int *big.Int *big.Int" {
		t.Errorf("got %s, with the types %s and the error %v", written, types, err)
	}
}

type checkedOrder struct {
	ID int8
	At time.Time
}

var errNoID = errors.New("it has no id")

func (o *checkedOrder) Validate() error {
	if o.ID == 0 {
		return errNoID
	}
	return nil
}

func TestMisfitIsRejectedWithAReasonThatDoesNotQuoteIt(t *testing.T) {
	for value, why := range map[string]string{
		`{"id": 777}`:                    "the field ID is a JSON number that int8 cannot hold",
		`{"id": 77777777777777777777}`:   "the field ID is a JSON number that int8 cannot hold",
		`{"id": 1, "at": "777"}`:         "a part of it was refused with a *time.ParseError",
		`["777"]`:                        "it is a JSON array that outrigger.checkedOrder cannot hold",
		`{"id": 1} 777`:                  "it is not JSON, as of byte 11",
		`{"id": 1} 77777777777777777777`: "it is not one whole JSON value",
		`[77777777777777777777`:          "it is not one whole JSON value",
		"\"\xff\"":                       "it is not UTF-8",
		" null\n":                        "it is null",
		`{}`:                             "it has no id",
	} {
		_, plain := read[checkedOrder](value)
		_, pointer := read[*checkedOrder](value)
		for _, err := range []error{plain, pointer} {
			if !isReject(err) || !strings.HasPrefix(err.Error(), "the value does not fit ") || !strings.HasSuffix(err.Error(), "Order: "+why) {
				t.Errorf("%q gives %v", value, err)
			}
		}
	}
	if _, err := read[checkedOrder](`{}`); !errors.Is(err, errNoID) {
		t.Errorf("%v has lost its cause", err)
	}
}

func TestTombstoneIsNotValidatedAndNullFitsUntypedJSON(t *testing.T) {
	_, tombstone := Decode[checkedOrder](&Record{})
	_, untyped := read[any]("null")
	_, raw := read[json.RawMessage]("null")
	_, object := read[map[string]any]("null")
	if err := errors.Join(tombstone, untyped, raw, object); err != nil {
		t.Error(err)
	}
}

func TestTypeThatNoValueFitsIsFatal(t *testing.T) {
	type hidden struct{ A int }
	_, channel := read[struct{ A chan int }](`{"a": 1}`)
	_, method := read[fmt.Stringer](`{}`)
	_, key := read[map[float64]int](`{"1": 1}`)
	_, embedded := read[struct{ *hidden }](`{"a": 1}`)
	for i, err := range []error{channel, method, key, embedded} {
		if !isFatal(err) {
			t.Errorf("case %d gives %v", i, err)
		}
	}
}

func BenchmarkDecode(b *testing.B) {
	type order struct {
		ID       int64
		Customer string
		Lines    []struct {
			SKU   string
			Price float64
		}
	}
	for _, id := range []string{"10000", "1541815603606036481"} {
		record := &Record{Value: []byte(`{"id":` + id + `,"customer":"customer-17","lines":[{"sku":"tea-500","price":12.5},{"sku":"cup","price":3.99}]}`)}
		for name, read := range map[string]func(){
			"struct/Unmarshal": func() { _ = json.Unmarshal(record.Value, new(order)) },
			"struct/Decode":    func() { _, _ = Decode[order](record) },
			"any/Unmarshal":    func() { _ = json.Unmarshal(record.Value, new(any)) },
			"any/Decode":       func() { _, _ = Decode[any](record) },
		} {
			b.Run(id+"/"+name, func(b *testing.B) {
				for b.Loop() {
					read()
				}
			})
		}
	}
}
