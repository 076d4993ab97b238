package explore

import (
	"cmp"
	"encoding/binary"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/actorlock/actorlock/actor/machine"
)

// A walker prints the whole content of a machine and its book, by reflection. A field that is added to the
// machine, or renamed, is printed as it is, which can only split states.
type walker struct {
	*printer
	node     *node
	pointers []uintptr
	roles    *roles
}

type role uint8

const (
	plain role = iota
	ignored
	aCall
	aPosition
	aSerial
	anID
	aKey
	aTicket
	aToken
	aMoment
	everSet
)

// roles says how to print the fields of each struct.
type roles struct {
	byName map[string]role
	cache  map[reflect.Type][]role
}

var rolesByType = map[reflect.Type]role{
	reflect.TypeFor[machine.Call](): aCall,
	reflect.TypeFor[uuid.UUID]():    anID,
	reflect.TypeFor[ticket]():       aTicket,
	reflect.TypeFor[error]():        everSet,
}

// newRoles is all that the search assumes about the inside of a machine. TestClassesLoseNothing checks it.
func newRoles(w *world, literal bool) *roles {
	byName := map[string]role{
		// Each Step overwrites these.
		"Machine.now": ignored, "Machine.lapsed": ignored, "Machine.effects": ignored,
		// The driver moves the clock past this in one step.
		"Machine.lingerSince": ignored,
		// These are constant, or counters whose next value is above all others.
		"idSource.owner": ignored, "idSource.serial": ignored, "Machine.lastCall": ignored, "Machine.start": ignored,

		"Machine.lastPosition": aPosition, "ticket.position": aPosition, "raise.position": aPosition, "call.position": aPosition,
		"request.token": aToken, "ticket.opened": aMoment, "Machine.listedAt": aMoment,
		"idSource.disowned": aSerial, "ticket.key": aKey, "probe.key": aKey,
	}
	// No run lasts long enough for a lock to stop being busy, and it takes four requests to make it so.
	byName["Machine.busyUntil"] = ignored
	if slices.ContainsFunc(w.processes, func(asks []ask) bool { return len(asks) >= 4 }) {
		byName["Machine.busyUntil"] = everSet
	}
	if !literal {
		// Each listing overwrites this. In between, it is only for an error's text.
		byName["ticket.place"] = ignored
		if !w.lingers && w.window != halving {
			byName["ticket.yields"] = ignored
		}
		// But for tries, these only choose a withdrawal's error, and only in a peaceful world can that be wrong.
		if !w.peaceful {
			byName["Machine.lastAnswer"], byName["Machine.obstacle"] = ignored, ignored
			if !w.has(func(a ask) bool { return a.try }) {
				byName["request.arrived"] = ignored
			}
		}
	}
	return &roles{byName, map[reflect.Type][]role{}}
}

func (r *roles) of(t reflect.Type) []role {
	if r.cache[t] == nil {
		for f := range t.Fields() {
			name, _, _ := strings.Cut(t.Name(), "[") // without its type arguments
			r.cache[t] = append(r.cache[t], cmp.Or(r.byName[name+"."+f.Name], rolesByType[f.Type]))
		}
	}
	return r.cache[t]
}

func (d *driver) fingerprint(n *node, m *machine.Machine, roles *roles) part {
	w := walker{printer: d.print(int(n.owner)), node: n, roles: roles}
	// Nothing can happen to a process that is through.
	if !w.flag(n.idle && len(n.calls) == 0 && n.count(finished) == len(n.requests)) {
		w.value(reflect.ValueOf(m))
		w.value(reflect.ValueOf(&n.book))
	}
	return w.finish(d.shapes)
}

func (w *walker) field(v reflect.Value, r role) {
	switch r {
	case plain:
		w.value(v)
	case aCall:
		w.calls = append(w.calls, v.Uint())
	case aPosition:
		w.position(v.Int())
	case aSerial:
		w.serial(uint64(w.node.owner), v.Uint())
	case anID:
		if id := v.Bytes(); w.flag(id[len(id)-1] != 0) {
			w.serial(binary.BigEndian.Uint64(id), binary.BigEndian.Uint64(id[8:]))
		}
	case aKey:
		if w.flag(v.Len() > 0) {
			t := parseKey(v.String())
			w.serial(uint64(t.owner), uint64(t.serial))
		}
	case aTicket:
		w.ticket(ticket{uint8(v.Field(0).Uint()), uint8(v.Field(1).Uint()), mode(v.Field(2).Uint())})
	case everSet:
		w.flag(!v.IsZero())
	case aToken:
		w.token(int32(v.Int()))
	case aMoment:
		w.number(uint64(min(time.Duration(w.node.clock.Now.UnixNano()-v.Int()), fairWindow)))
	}
}

func (w *walker) value(v reflect.Value) {
	switch kind := v.Kind(); {
	case v.CanUint():
		w.number(v.Uint())
	case v.CanInt():
		w.number(uint64(v.Int()))
	case kind == reflect.Bool:
		w.flag(v.Bool())
	case kind == reflect.String:
		w.text(v.String())
	case kind == reflect.Struct && strings.HasPrefix(v.Type().Name(), "Map["):
		w.table(v)
	case kind == reflect.Struct:
		for i, r := range w.roles.of(v.Type()) {
			if r != aMoment || momentCounts(v) {
				w.field(v.Field(i), r)
			}
		}
	case kind == reflect.Slice || kind == reflect.Array:
		w.number(uint64(v.Len()))
		for i := range v.Len() {
			w.value(v.Index(i))
		}
	case kind == reflect.Pointer:
		w.pointer(v)
	case kind == reflect.Interface:
		if w.flag(!v.IsNil()) {
			w.text(v.Elem().Type().String())
			w.value(v.Elem())
		}
	default:
		panic("cannot fingerprint a " + v.Type().String())
	}
}

func (w *walker) text(s string) {
	w.number(uint64(len(s)))
	w.out = append(w.out, s...)
}

// awaitsVerify looks inside a machine, as a Verify cannot be cancelled. The search checks that the reply to any
// other is ignored, which costs far fewer states than to keep it in flight.
func awaitsVerify(m *machine.Machine, tag machine.Call) bool {
	if inquiry := reflect.ValueOf(m).Elem().FieldByName("inquiry"); !inquiry.IsNil() {
		for _, probe := range inquiry.Elem().FieldByName("unanswered").Seq2() {
			if probe.FieldByName("call").Uint() == uint64(tag) {
				return true
			}
		}
	}
	return false
}

// momentCounts reports whether a machine has a listing in flight, or a ticket has been sent.
func momentCounts(v reflect.Value) bool {
	if v.Type() == reflect.TypeFor[machine.Machine]() {
		return !v.FieldByName("listing").FieldByName("Call").IsZero()
	}
	return v.FieldByName("element").IsNil()
}

// table prints the entries of a table.Map in order, wherever it keeps them.
func (w *walker) table(v reflect.Value) {
	entries := map[uint64]reflect.Value{}
	for key, value := range v.FieldByName("rest").Seq2() {
		entries[key.Uint()] = value
	}
	if v.FieldByName("hasOne").Bool() {
		entries[v.FieldByName("key").Uint()] = v.FieldByName("value")
	}
	w.number(uint64(len(entries)))
	for _, key := range slices.Sorted(maps.Keys(entries)) {
		w.number(key)
		w.value(entries[key])
	}
}

// pointer numbers objects in the order of their first visit, which keeps sharing and ends cycles.
func (w *walker) pointer(v reflect.Value) {
	if !w.flag(!v.IsNil()) {
		return
	}
	seen := slices.Index(w.pointers, v.Pointer())
	w.number(uint64(seen + 1))
	if seen < 0 {
		w.pointers = append(w.pointers, v.Pointer())
		w.value(v.Elem())
	}
}
