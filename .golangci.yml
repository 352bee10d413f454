version: "2"
run:
  allow-parallel-runners: true
linters:
  default: standard
  enable:
    - bidichk
    - bodyclose
    - depguard
    - durationcheck
    - errorlint
    - exhaustive
    - forbidigo
    - gocheckcompilerdirectives
    - gosec
    - nilerr
    - nilnesserr
    - noctx
    - nolintlint
    - nosprintfhostport
    - sloglint
  settings:
    errcheck: {check-type-assertions: true}
    exhaustive: {default-signifies-exhaustive: true}
    govet: {enable: [nilness, unusedwrite]}
    gosec:
      # Exposed profiling, timeouts, redirects, TLS resumption and settings, file modes, key size, randomness.
      includes: [G108, G112, G114, G119, G123, G302, G306, G402, G403, G404]
    nolintlint: {require-explanation: true, require-specific: true}
    sloglint: {no-global: all, static-msg: true, key-naming-case: snake}
    depguard:
      rules:
        all:
          list-mode: lax
          deny:
            - {pkg: github.com/pkg/errors, desc: use errors}
        product:
          list-mode: lax
          files: ["!$test", "!**/test/**"]
          deny:
            - {pkg: k8s.io/client-go/kubernetes$, desc: it links every API group into the binary}
            - {pkg: k8s.io/client-go/kubernetes/, desc: it links every API group into the binary}
            - {pkg: k8s.io/client-go/informers, desc: it links every API group into the binary}
            - {pkg: k8s.io/client-go/discovery, desc: it links every API group into the binary}
            - {pkg: k8s.io/client-go/restmapper, desc: it links every API group into the binary}
            - {pkg: google.golang.org/grpc, desc: it doubles the size of the binary}
            - {pkg: go.opentelemetry.io, desc: it doubles the size of the binary}
        # These two cover the shared packages too, so that no import arrives through one.
        admin:
          list-mode: lax
          files: ["!$test", "!**/test/**", "!**/cmd/gatehouse/**", "!**/internal/admin/**"]
          deny:
            - {pkg: gatehouse.dev/gatehouse/internal/admin, desc: neither the server nor a caller's machine holds an administrator's credential}
        server:
          list-mode: lax
          files: ["!$test", "!**/test/**", "!**/cmd/gatehouse/**", "!**/internal/admin/**", "!**/internal/server/**", "!**/internal/testkit/**"]
          deny:
            - {pkg: gatehouse.dev/gatehouse/internal/server, desc: a caller's machine has none of the server's state}
        testkit:
          list-mode: lax
          files: ["!$test", "!**/test/**", "!**/internal/testkit/**"]
          deny:
            - {pkg: gatehouse.dev/gatehouse/internal/testkit, desc: only tests import it}
    forbidigo:
      analyze-types: true
      forbid:
        - pattern: '^httputil\.NewSingleHostReverseProxy$'
          msg: use Rewrite
        - pattern: '^http\.Default(Client|Transport|ServeMux)$'
          msg: construct your own
        - pattern: '^(os\.Exit|log\.Fatal.*)$'
          msg: return an error
        - pattern: '^time\.Sleep$'
          msg: wait on a condition, as testbed.Eventually does
  exclusions:
    presets: [std-error-handling]
    rules:
      - {path: '_test\.go$', linters: [bodyclose, gosec, noctx]}
      # The testbed bounds its waits with one deadline in place of contexts.
      - {path: '(^|/)test/', linters: [noctx]}
      # Sleep advances the clock in the unit tests' synctest bubbles, and paces the benchmark's load.
      - {path: '^(authn|authz|certs|internal|proxy|test/bench)/', linters: [forbidigo], text: 'time\.Sleep'}
      - {path: '(^|/)main(_test)?\.go$', linters: [forbidigo], text: 'os\.Exit'}
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
formatters:
  enable: [gofmt, goimports]
