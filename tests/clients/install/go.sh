mkdir worker readme bin
cp -r "$ROOT/examples/go" example
cp "$ROOT/tests/clients/worker.go" worker
readme_block go go >readme/main.go
go mod init billing
go mod edit -require outrigger.example/outrigger@v0.0.0 -replace "outrigger.example/outrigger=$ROOT/clients/go"
# This module's go.mod also pins the version of OpenTelemetry's SDK, which the worker imports.
traces=outrigger.example/outrigger/outriggerotel
go mod edit -require "$traces@v0.0.0" -replace "$traces=$ROOT/clients/go/outriggerotel"
go mod tidy
go build -race -o bin ./...
go test -race -c -o example.test ./example
program kit env -C example ../example.test
