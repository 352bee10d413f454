package e2e

import (
	"bufio"
	"context"
	"fmt"
	"maps"
	"net"
	"net/http"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
	k8sruntime "k8s.io/apimachinery/pkg/runtime"

	"gatehouse.dev/gatehouse/test/testbed"
)

const (
	memoryCap = 512 << 20
	atOnce    = 64
	// The audit log's quota for one caller's refusals, as docs/operations.md states it.
	refusalBurst, refusalRate = 2 << 20, 8 << 10
)

// overloadSite is a Gatehouse with the GOMEMLIMIT for memoryCap, and two
// tenants. The calm one works and watches for as long as the test runs.
type overloadSite struct {
	*testing.T
	bed        *testbed.Bed
	g          *testbed.Gatehouse
	loud, calm string
}

func startOverloadSite(t *testing.T) *overloadSite {
	if runtime.GOOS != "linux" {
		t.Skip("a process's peak memory is read from /proc")
	}
	s := &overloadSite{T: t, loud: testbed.Name("loud"), calm: testbed.Name("calm")}
	// Some of the bodies are within Gatehouse's bounds, and weigh on the apiserver.
	s.bed = testbed.New(t)
	s.g = s.bed.UnstartedGatehouse(t, testbed.GatehouseOptions{
		Documents:   testbed.Tenant(s.loud, "edit", s.loud) + testbed.Tenant(s.calm, "edit", s.calm),
		Spec:        "limits: {authFailuresPerMinute: 100}",
		Env:         []string{"GOMEMLIMIT=" + strconv.Itoa(memoryCap/10*9)},
		WithoutRace: true,
	})
	testbed.Check(t, s.g.Apply())
	testbed.Check(t, s.g.Start())
	return s
}

func (s *overloadSite) caller(user, tenant string) apiCaller {
	return newAPICaller(s.T, s.g.Config(s.bed.Provider.Token(user, tenant)))
}

// keepWorking has the calm tenant create Secrets, which are checked, and read
// them and see them in its watch, until stop is called.
func (s *overloadSite) keepWorking() (stop func()) {
	alice, secrets := s.caller("alice", s.calm), "/api/v1/namespaces/"+s.calm+"/secrets"
	watch, err := http.NewRequestWithContext(s.Context(), "GET", s.g.URL+secrets+"?watch=true", nil)
	testbed.Check(s, err)
	events, err := alice.client.Do(watch)
	testbed.Check(s, err)
	lines := bufio.NewReader(events.Body)

	ctx, cancel := context.WithCancel(s.Context())
	var worker sync.WaitGroup
	rounds := 0
	worker.Go(func() {
		pace := time.NewTicker(100 * time.Millisecond)
		defer pace.Stop()
		for ; ctx.Err() == nil; <-pace.C {
			name := fmt.Sprint("calm-", rounds)
			body := fmt.Sprintf("{apiVersion: v1, kind: Secret, metadata: {name: %s}, stringData: {key: %s}}", name, strings.Repeat("x", 4<<10))
			created := alice.do(apiCall{method: "POST", path: secrets, contentType: asYAML, body: body})
			if read := alice.get(secrets + "/" + name); created.Code != 201 || read.Code != 200 {
				s.Errorf("the calm tenant got %d and %d: %.300s", created.Code, read.Code, created.Body)
				return
			}
			if line, err := lines.ReadString('\n'); !strings.Contains(line, `"`+name+`"`) {
				s.Errorf("the calm tenant's watch gave %.100q for %s: %v", line, name, err)
				return
			}
			rounds++
		}
	})
	return func() {
		cancel()
		worker.Wait()
		events.Body.Close()
		s.Logf("the calm tenant made %d rounds of create, get and event", rounds)
		if rounds == 0 {
			s.Error("the calm tenant did nothing")
		}
	}
}

// wantWithinCap compares the most that the process has ever had resident.
func (s *overloadSite) wantWithinCap(t *testing.T) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", s.g.PID()))
	testbed.Check(t, err)
	found := regexp.MustCompile(`VmHWM:\s+(\d+) kB`).FindSubmatch(status)
	if found == nil {
		t.Fatal("Gatehouse has died")
	}
	kibibytes, _ := strconv.Atoi(string(found[1]))
	t.Logf("peak resident memory: %d MiB", kibibytes>>10)
	if kibibytes<<10 > memoryCap {
		t.Fatalf("Gatehouse went past %d MiB", memoryCap>>20)
	}
}

// sendAtOnce makes a call from each of atOnce goroutines, and counts the answers by code.
func sendAtOnce(callers []apiCaller, call apiCall, times int) map[int]int {
	var mu sync.Mutex
	var senders sync.WaitGroup
	codes := map[int]int{}
	for i := range atOnce {
		senders.Go(func() {
			for range times {
				code := callers[i%len(callers)].do(call).Code
				mu.Lock()
				codes[code]++
				mu.Unlock()
			}
		})
	}
	senders.Wait()
	return codes
}

// worstBodies returns requests that are cheap to send and dear to decode, at
// the largest size that is read and at a size that is decoded several at a time.
func worstBodies(t *testing.T, namespace string) map[string]apiCall {
	const (
		secretHead = `{"apiVersion":"v1","kind":"Secret","metadata":{"name":"target"},`
		yamlHead   = "apiVersion: v1\nkind: Secret\nmetadata: {name: target}\n"
		reviews    = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
	)
	secrets, configMaps := "/api/v1/namespaces/"+namespace+"/secrets", "/api/v1/namespaces/"+namespace+"/configmaps"
	target := secrets + "/target"
	aliases := yamlHead + "a: &a " + strings.Repeat("x", 115<<10) + "\nb: [" + strings.Repeat("*a,", 20000) + "]\n"
	laughs := yamlHead + "a0: &a0 [x,x,x,x,x,x,x,x,x]\n"
	for i := range 9 {
		laughs += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i+1, strings.Repeat(fmt.Sprintf("*a%d,", i), 9))
	}
	calls := map[string]apiCall{
		"a long YAML list that passes":       {method: "POST", path: secrets, contentType: asYAML, body: yamlHead + "a: [" + strings.Repeat("1,", 50000) + "]\n"},
		"YAML aliases":                       {method: "POST", path: secrets, contentType: asYAML, body: aliases},
		"YAML aliases of aliases":            {method: "POST", path: secrets, contentType: asYAML, body: laughs},
		"YAML aliases, applied":              {method: "PATCH", path: target + "?fieldManager=m", contentType: asApply, body: aliases},
		"YAML aliases, in a review":          {method: "POST", path: reviews, contentType: asYAML, body: aliases},
		"YAML aliases of aliases, unchecked": {method: "POST", path: configMaps, contentType: asYAML, body: laughs},
	}
	for _, size := range []int{3<<20 - 200, 24 << 10} {
		fill := func(unit string) string { return strings.Repeat(unit, size/len(unit)) }
		// Field 13 of the metadata is an owner reference: 2 bytes here, and 80 decoded.
		owners := protowire.AppendBytes([]byte{1<<3 | 2}, []byte("\x0a\x06target"+fill("\x6a\x00")))
		envelope, err := (&k8sruntime.Unknown{TypeMeta: k8sruntime.TypeMeta{APIVersion: "v1", Kind: "Secret"}, Raw: owners}).Marshal()
		testbed.Check(t, err)
		emptyOwners := `{"metadata":{"name":"target","ownerReferences":[` + fill("{},") + `{}]}}`
		for name, call := range map[string]apiCall{
			"a flat YAML list":       {method: "POST", path: secrets, contentType: asYAML, body: yamlHead + "a: [" + fill("1,") + "]\n"},
			"nested YAML":            {method: "POST", path: secrets, contentType: asYAML, body: yamlHead + "a: " + fill("[")},
			"YAML maps, applied":     {method: "PATCH", path: target + "?fieldManager=m", contentType: asApply, body: yamlHead + "a: [" + fill("{a},") + "]\n"},
			"JSON keys":              {method: "PUT", path: target, body: secretHead + fill(`"":0,`) + `"":0}`},
			"nested JSON":            {method: "POST", path: secrets, body: secretHead + `"a":` + fill("[")},
			"JSON owners":            {method: "POST", path: secrets, body: emptyOwners},
			"JSON owners, reviewed":  {method: "POST", path: reviews, body: emptyOwners},
			"a merge patch":          {method: "PATCH", path: target, contentType: asMergePatch, body: `{"a":[` + fill("{},") + `{}]}`},
			"a strategic patch":      {method: "PATCH", path: target, contentType: asStrategicPatch, body: `{"a":[` + fill(`{"":0},`) + `{}]}`},
			"a JSON patch":           {method: "PATCH", path: target, contentType: asJSONPatch, body: "[" + fill("{},") + "{}]"},
			"protobuf owners":        {method: "POST", path: secrets, contentType: asProtobuf, body: "k8s\x00" + string(envelope)},
			"protobuf, in a review":  {method: "POST", path: reviews, contentType: asProtobuf, body: "k8s\x00" + string(envelope)},
			"CBOR":                   {method: "POST", path: secrets, contentType: "application/cbor", body: "\xd9\xd9\xf7\x9f" + fill("\xa0") + "\xff"},
			"spaces, unchecked":      {method: "POST", path: configMaps, body: fill(" ")},
			"nested YAML, unchecked": {method: "POST", path: configMaps, contentType: asYAML, body: "a: " + fill("[")},
		} {
			calls[fmt.Sprintf("%s, %d KiB", name, size>>10)] = call
		}
	}
	return calls
}

func TestOneTenantCannotTakeGatehouseFromAnother(t *testing.T) {
	t.Parallel()
	s := startOverloadSite(t)
	defer s.keepWorking()()
	t.Run("by the worst bodies", s.sendWorstBodies)
	t.Run("by looping on refusals", s.loopOnRefusals)
	t.Run("by watches that it does not read", func(t *testing.T) { s.leaveWatchesUnread(t, false) })
	t.Run("by connections that it does not read", func(t *testing.T) { s.leaveWatchesUnread(t, true) })
}

func (s *overloadSite) sendWorstBodies(t *testing.T) {
	// Several members, so that the tenant's share is reached and not only a caller's.
	var members []apiCaller
	for i := range 4 {
		members = append(members, s.caller(fmt.Sprint("member-", i), s.loud))
	}
	members[0].post("/api/v1/namespaces/"+s.loud+"/secrets", `{"metadata": {"name": "target"}}`).Want(t, 201)
	calls := worstBodies(t, s.loud)
	for _, name := range slices.Sorted(maps.Keys(calls)) {
		began := time.Now()
		codes := sendAtOnce(members, calls[name], 1)
		t.Logf("%s: %v in %s", name, codes, time.Since(began).Round(time.Millisecond))
		if codes[0] > 0 {
			t.Fatalf("%s: some requests got no answer", name)
		}
	}
	s.wantWithinCap(t)
}

func (s *overloadSite) loopOnRefusals(t *testing.T) {
	const each = 12
	groups := []string{s.loud}
	for i := range 200 {
		groups = append(groups, fmt.Sprintf("%040d", i))
	}
	for user, c := range map[string]struct {
		token, path string
		refusal     int
	}{
		"corp:looper":      {s.bed.Provider.Token("looper", groups...), "/api/v1/nodes", 403},
		"system:anonymous": {"", "/api/v1/nodes/" + strings.Repeat("x", 2000), 401},
	} {
		began := time.Now()
		codes := sendAtOnce([]apiCaller{newAPICaller(t, s.g.Config(c.token))}, apiCall{method: "GET", path: c.path}, each)
		allowed := refusalBurst + int(time.Since(began).Seconds()+1)*refusalRate + atOnce*(12<<10) // the last were under way at once
		if codes[c.refusal] == 0 || codes[429] == 0 || codes[c.refusal]+codes[429] != atOnce*each {
			t.Errorf("%s got %v", user, codes)
		}

		var size int
		testbed.Eventually(t, func() error {
			var requests int
			size, requests = s.audited(t, user)
			if requests != atOnce*each {
				return fmt.Errorf("the audit log accounts for %d of the %d requests of %s", requests, atOnce*each, user)
			}
			return nil
		})
		t.Logf("%s: %v left %d KiB in the audit log, of %d allowed", user, codes, size>>10, allowed>>10)
		if size > allowed {
			t.Errorf("the refusals of %s went past their quota", user)
		}
	}
	s.wantWithinCap(t)
}

// audited returns the size of a user's records, and how many requests they stand for.
func (s *overloadSite) audited(t *testing.T, user string) (size, requests int) {
	log, err := os.ReadFile(s.g.Path("audit.log"))
	testbed.Check(t, err)
	counted := regexp.MustCompile(`"gatehouse.dev/refusals-counted":"(\d+)"`)
	for line := range strings.Lines(string(log)) {
		if !strings.Contains(line, `"user":{"username":"`+user+`"`) {
			continue
		}
		count := 1
		if found := counted.FindStringSubmatch(line[max(len(line)-100, 0):]); found != nil {
			count, _ = strconv.Atoi(found[1])
		}
		size, requests = size+len(line), requests+count
	}
	return size, requests
}

// deafConn stops reading once deaf is set, until ctx ends.
type deafConn struct {
	net.Conn
	ctx  context.Context
	deaf *atomic.Bool
}

func (c deafConn) Read(buffer []byte) (int, error) {
	if c.deaf.Load() {
		<-c.ctx.Done()
		return 0, c.ctx.Err()
	}
	return c.Conn.Read(buffer)
}

// leaveWatchesUnread opens watches while they cost little, and then has each
// sent more than Gatehouse buffers for it. Together that is more than memoryCap.
func (s *overloadSite) leaveWatchesUnread(t *testing.T, wholeConnection bool) {
	const watches = 640
	ctx, hangUp := context.WithCancel(t.Context())
	defer hangUp()
	var deaf atomic.Bool
	transport := s.bed.CA.Transport()
	transport.ForceAttemptHTTP2, transport.HTTP2 = true, &http.HTTP2Config{MaxReceiveBufferPerStream: 16 << 10}
	if wholeConnection {
		transport.HTTP2 = nil
	}
	transport.DialContext = func(dial context.Context, network, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(dial, network, address)
		return deafConn{conn, ctx, &deaf}, err
	}
	defer transport.CloseIdleConnections()

	label := testbed.Name("large")
	token, configMaps := s.bed.Provider.Token("idler", s.loud), "/api/v1/namespaces/"+s.loud+"/configmaps"
	for range watches {
		response, err := transport.RoundTrip(s.g.Request(t, token, "GET", configMaps+"?watch=true&labelSelector="+label, "").WithContext(ctx))
		if err != nil || response.StatusCode != 200 {
			t.Fatalf("a watch did not open: %v, %v", response, err)
		}
	}
	deaf.Store(wholeConnection)
	shortFor := func() float64 {
		seconds, err := s.g.Metric("gatehouse_memory_short_seconds_total")
		testbed.Check(t, err)
		return seconds
	}
	before := shortFor()
	// In JSON each of these characters takes six bytes.
	body := fmt.Sprintf(`{"metadata": {"name": %q, "labels": {%[1]q: ""}}, "data": {"key": %q}}`, label, strings.Repeat("<", 250<<10))
	newAPICaller(t, s.bed.Cluster.Admin).post(configMaps, body).Want(t, 201)

	testbed.Eventually(t, func() error {
		open, err := s.g.Metric("gatehouse_open_streams")
		if err != nil || shortFor() == before || open > watches/2 {
			return fmt.Errorf("%v watches are open, and memory has been short for %v s: %w", open, shortFor()-before, err)
		}
		return nil
	})
	s.wantWithinCap(t)

	// The tenant is served again once it holds less.
	hangUp()
	idler := s.caller("idler", s.loud)
	testbed.Eventually(t, func() error { return codeIs(idler.get(configMaps+"/absent"), 404) })
}
