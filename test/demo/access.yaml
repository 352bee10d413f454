apiVersion: gatehouse.dev/v1
kind: Tenant
metadata: {name: team-b-on-call}
spec:
  namespaces: [team-b]
  members:
    - source: corp
      group: team-b
      profile: admin
      record: true
      onRequest: {maxDuration: 4h, approvers: [{source: corp, group: team-a}]}
