"""Users of MinIO with limited rights."""

import json
import tempfile
import uuid

from tests.rig import servers


def user_with(bucket, policy):
    """The environment of a new user who has this policy."""
    name, endpoint = f"u{uuid.uuid4().hex[:12]}", bucket.options["endpoint_url"]
    with tempfile.NamedTemporaryFile("w") as file:
        json.dump(policy, file)
        file.flush()
        servers.mc(endpoint, "admin", "policy", "create", "local", name, file.name)
    servers.mc(endpoint, "admin", "user", "add", "local", name, servers.PASSWORD)
    servers.mc(endpoint, "admin", "policy", "attach", "local", name, "--user", name)
    return bucket.env | {"AWS_ACCESS_KEY_ID": name}


def all_but(*actions):
    everything = {"Effect": "Allow", "Action": ["s3:*"], "Resource": ["arn:aws:s3:::*"]}
    return {"Version": "2012-10-17", "Statement": [everything, everything | {"Effect": "Deny", "Action": actions}]}
