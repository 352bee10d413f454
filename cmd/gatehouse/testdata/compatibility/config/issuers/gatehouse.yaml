apiVersion: gatehouse.dev/v1
kind: Gateway
spec:
  sources:
    - name: corp
      oidc:
        issuer: https://id.example.com
        discoveryURL: https://id.internal.example.com/.well-known/openid-configuration
        audiences: [gatehouse]
        login:
          clientID: gatehouse
          parameters: {prompt: consent}
          redirectURL: http://localhost:8000
