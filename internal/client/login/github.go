package login

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"

	"gatehouse.dev/gatehouse/internal/client"
)

// githubToken asks the Actions runner for the job's OIDC token.
func githubToken(ctx context.Context, audience string) (string, error) {
	endpoint, secret := os.Getenv("ACTIONS_ID_TOKEN_REQUEST_URL"), os.Getenv("ACTIONS_ID_TOKEN_REQUEST_TOKEN")
	if endpoint == "" || secret == "" {
		return "", errors.New("GitHub Actions offers this process no OIDC token; give the job `permissions: {id-token: write}`")
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, endpoint, nil)
	if err != nil {
		return "", fmt.Errorf("read ACTIONS_ID_TOKEN_REQUEST_URL: %w", err)
	}
	query := request.URL.Query()
	query.Set("audience", audience)
	request.URL.RawQuery = query.Encode()
	request.Header.Set("Authorization", "Bearer "+secret)
	request.Header.Set("Accept", "application/json")
	httpClient, err := client.NewHTTP(nil)
	if err != nil {
		return "", err
	}
	response, err := httpClient.Do(request)
	if err != nil {
		return "", fmt.Errorf("ask GitHub Actions for a token: %w", err)
	}
	defer response.Body.Close()
	var answer struct {
		Value string `json:"value"`
	}
	err = json.NewDecoder(io.LimitReader(response.Body, 1<<20)).Decode(&answer)
	if response.StatusCode != http.StatusOK || err != nil || answer.Value == "" {
		return "", fmt.Errorf("GitHub Actions answered %d without a token; check that the job has `permissions: {id-token: write}`", response.StatusCode)
	}
	return answer.Value, nil
}
