"""Empty places in the test stores."""

import json
import uuid
from dataclasses import dataclass, field

import fsspec

from tests.rig import servers


@dataclass
class Bucket:
    """An empty place in some store. `env` gives a process the same access as `options`."""

    uri: str
    options: dict = field(default_factory=dict)
    env: dict = field(default_factory=dict)

    @property
    def fs(self):
        fs = fsspec.core.url_to_fs(self.uri, **self.options, skip_instance_cache=True)[0]
        fs.dircache.use_listings_cache = False
        return fs

    def files(self):
        root = self.fs._strip_protocol(self.uri)
        return sorted(self.uri + path[len(root) :] for path in self.fs.find(root))

    def connection(self, extra=None, **changes):
        fields = {"login": self.options["key"], "password": self.options["secret"]} | changes
        extra = {"endpoint_url": self.options["endpoint_url"], **(extra or {})}
        return json.dumps({"conn_type": "aws", **fields, "extra": extra})


def new_bucket(scheme, options, env):
    bucket = Bucket(f"{scheme}://b{uuid.uuid4().hex[:12]}", options, env)
    bucket.fs.mkdir(bucket.uri.partition("://")[2])
    return bucket


def s3_bucket(endpoint):
    env = {"AWS_ENDPOINT_URL": endpoint, "AWS_ACCESS_KEY_ID": servers.USER, "AWS_SECRET_ACCESS_KEY": servers.PASSWORD}
    return new_bucket("s3", {"endpoint_url": endpoint, "key": servers.USER, "secret": servers.PASSWORD}, env)
