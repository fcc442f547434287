"""What a user names as a store, as the `Folder` that it is."""

import os
import re
from pathlib import Path

from sbcray.errors import SBCError
from sbcray.extras import require
from sbcray.store.folder import Disk, Folder

Location = str | os.PathLike[str]

# One letter is a drive. `Path("s3://bucket")` keeps only one slash.
_URL = re.compile(r"(?P<scheme>[a-z][a-z0-9+]+):[/\\]+(?P<rest>.*)", re.IGNORECASE | re.DOTALL)
_IN_BUCKET = re.compile(r"(?P<bucket>[\w.-]+)(/(?P<prefix>[^?@]*))?", re.ASCII)


def folder_at(location: Location | Folder) -> Folder:
    if isinstance(location, Folder):
        return location
    url = _URL.fullmatch(os.fspath(location))
    if not url:
        return Disk(Path(location).expanduser().absolute())
    # The rest of a URL may hold a secret, so no error repeats it.
    if url["scheme"].lower() != "s3":
        raise SBCError(
            f"A store is a folder or s3://bucket/prefix, but this one starts {url['scheme']}://. "
            "For another service that speaks S3, set AWS_ENDPOINT_URL."
        )
    parts = _IN_BUCKET.fullmatch(url["rest"].replace(os.sep, "/"))
    if not parts:
        raise SBCError(
            "A store in a bucket is written s3://bucket/prefix, with no keys, port or options. "
            "Set those in AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT_URL, or in "
            "an AWS profile."
        )
    require("boto3", "s3")
    from sbcray.store.bucket import Bucket

    return Bucket(parts["bucket"], (parts["prefix"] or "").strip("/"))
