package outrigger

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"
)

const defaultMessageBytes = 4 << 20

// gRPC sizes its windows by the delay. Beside a sidecar there is next to none, and a response would not fit in them.
const http2WindowBytes = 16 << 20

// Config says where the sidecar is, and how to call it. The zero value is ready to use.
type Config struct {
	// Address is host:port or unix:PATH. Default: $OUTRIGGER_ADDRESS, or else 127.0.0.1:9470.
	Address string
	// Token is the sidecar's token. Default: $OUTRIGGER_AUTH_TOKEN.
	Token string
	// TokenFile names a file with the token, which is read for each call. Default: $OUTRIGGER_AUTH_TOKEN_FILE.
	TokenFile string
	// TLS turns TLS on, unless it is nil.
	TLS *tls.Config
	// MaxMessageBytes is the largest response to take. Raise it for records over 4 MiB.
	MaxMessageBytes int
	// Logger gets the sidecar's notices, failed handlers and reconnects. Default: [slog.Default].
	Logger *slog.Logger
	// Tracer puts each call of a handler and each publish in a span, unless it is nil. For OpenTelemetry, use
	// outriggerotel.Tracer from the module outrigger.example/outrigger/outriggerotel.
	Tracer Tracer
}

// A Client is a connection to the sidecar. It is safe for concurrent use.
type Client struct {
	config Config
	conn   *grpc.ClientConn
	health health

	mu       sync.Mutex
	closed   bool
	leftOpen int // Streams that are kept for a handler that outlasted its consumer.
}

// NewClient returns a client at once: the sidecar need not be up yet.
func NewClient(config Config) (*Client, error) {
	if config.Token != "" && config.TokenFile != "" {
		return nil, errors.New("outrigger: set Token or TokenFile, not both")
	}
	if config.Token == "" && config.TokenFile == "" {
		config.Token, config.TokenFile = os.Getenv("OUTRIGGER_AUTH_TOKEN"), os.Getenv("OUTRIGGER_AUTH_TOKEN_FILE")
	}
	config.Address = cmp.Or(config.Address, os.Getenv("OUTRIGGER_ADDRESS"), "127.0.0.1:9470")
	config.MaxMessageBytes = cmp.Or(config.MaxMessageBytes, defaultMessageBytes)
	config.Logger = cmp.Or(config.Logger, slog.Default())
	transport := insecure.NewCredentials()
	if config.TLS != nil {
		transport = credentials.NewTLS(config.TLS)
	}
	// gRPC's own back-off grows to two minutes, far longer than a sidecar takes to restart.
	redial := backoff.DefaultConfig
	redial.BaseDelay, redial.MaxDelay = firstDelay, time.Second
	conn, err := grpc.NewClient(config.Address,
		grpc.WithTransportCredentials(transport),
		grpc.WithNoProxy(),
		grpc.WithStaticStreamWindowSize(http2WindowBytes),
		grpc.WithStaticConnWindowSize(http2WindowBytes),
		grpc.WithReadBufferSize(256<<10),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: redial, MinConnectTimeout: 20 * time.Second}),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 30 * time.Second}),
		// The answer to a publish is not bound by MaxMessageBytes.
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(max(config.MaxMessageBytes, defaultMessageBytes))),
	)
	if err != nil {
		return nil, fmt.Errorf("outrigger: %w", err)
	}
	return &Client{config: config, conn: conn}, nil
}

// Close closes the connection, once no handler that outlasted its consumer needs it. It does not wait for that. Let
// calls of Consume return first, or they fail without a drain.
func (c *Client) Close() error {
	c.health.close()
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed = true; c.leftOpen > 0 {
		return nil
	}
	return c.conn.Close()
}

// keepOpenFor runs work in the background, and keeps the connection open until it returns.
func (c *Client) keepOpenFor(work func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.leftOpen++
	go func() {
		work()
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.leftOpen--; c.leftOpen == 0 && c.closed {
			_ = c.conn.Close()
		}
	}()
}

// authorize adds the token for one call. The file is read each time, since a mounted secret is replaced in place.
func (c *Client) authorize(ctx context.Context) (context.Context, error) {
	token := c.config.Token
	if c.config.TokenFile != "" {
		text, err := os.ReadFile(c.config.TokenFile)
		if err != nil {
			return nil, fmt.Errorf("reading the token: %w", err)
		}
		token, _, _ = strings.Cut(strings.TrimSpace(string(text)), "\n")
	}
	if token == "" {
		return ctx, nil
	}
	// A context that comes from a gRPC server or client may already carry another service's token.
	md, _ := metadata.FromOutgoingContext(ctx)
	md = md.Copy()
	md.Set("authorization", "Bearer "+strings.TrimSpace(token))
	return metadata.NewOutgoingContext(ctx, md), nil
}
