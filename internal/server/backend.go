package server

import (
	"log/slog"

	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/kube"
	"gatehouse.dev/gatehouse/internal/kube/transport"
)

// backend is the server's side of one cluster. The proxy, which sends through
// refusals, keeps that cluster's roles and scopes in a cluster.Cluster.
type backend struct {
	transport *transport.Transport
	// client makes Gatehouse's own calls.
	client   *kube.Client
	refusals *refusals
}

func newBackend(settings config.Upstream, logger *slog.Logger) (*backend, error) {
	connection, client, err := connect(settings.Kubeconfig, settings.Servers, logger)
	if err != nil {
		return nil, err
	}
	return &backend{transport: connection, client: client, refusals: newRefusals(connection)}, nil
}

func connect(kubeconfig string, servers []string, logger *slog.Logger) (*transport.Transport, *kube.Client, error) {
	connection, err := transport.New(transport.Options{Kubeconfig: kubeconfig, Servers: servers, Logger: logger})
	if err != nil {
		return nil, nil, err
	}
	client, err := kube.ForTransport(connection)
	return connection, client, err
}
