"""Lists a namespace's ConfigMaps, with one client, for each line of standard input."""

import sys

from kubernetes import client, config

config.load_kube_config(sys.argv[1])
api = client.CoreV1Api()
for line in sys.stdin:
    listed = api.list_namespaced_config_map(line.strip())
    print("listed", *(item.metadata.name for item in listed.items), flush=True)
