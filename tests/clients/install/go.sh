mkdir example worker bin
cp "$ROOT/examples/go/main.go" example
cp "$ROOT/tests/clients/worker.go" worker
go mod init billing
go mod edit -require outrigger.example/outrigger@v0.0.0 -replace "outrigger.example/outrigger=$ROOT/clients/go"
go mod tidy
go build -race -o bin ./...
