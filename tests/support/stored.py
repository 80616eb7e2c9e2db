"""What the script that writes a sample store and the test that opens it have in common."""

import hashlib
import json

SETTINGS = {
    "id": "shop",
    "namespace": "ana",
    "budget": 3000,
    "cap": 300,
    "own_tools": True,
    "tools": {"read_file": {"authority": "untrusted"}},
}


def fingerprint(request):
    return hashlib.sha256(json.dumps(request, sort_keys=True).encode()).hexdigest()
