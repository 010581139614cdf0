"""Stands in for both buckets' CSI drivers on a real kubelet, with rclone and one S3 server. It runs in a pod.

It takes only the attributes and options that the real drivers document.
"""

import concurrent.futures
import os
import subprocess
import sys
from pathlib import Path

import grpc
from google.protobuf import empty_pb2, unknown_fields

_OPTIONS = {
    "s3.csi.aws.com": {"allow-delete", "allow-overwrite", "allow-other", "uid", "prefix"},
    "gcsfuse.csi.storage.gke.io": {"implicit-dirs", "rename-dir-limit", "uid", "only-dir"},
}


def _fields(message, number):
    found = unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(message))
    return [field.data for field in found if field.field_number == number]


def _texts(*values):
    """A message of short strings, numbered from 1."""
    return b"".join(bytes([number << 3 | 2, len(text)]) + text.encode() for number, text in enumerate(values, 1))


def _serve(driver, rclone):
    def publish(request, context):
        target = _fields(request, 4)[0].decode()
        attributes = {_fields(pair, 1)[0].decode(): b"".join(_fields(pair, 2)).decode() for pair in _fields(request, 8)}
        flags = [flag.decode() for flag in _fields(_fields(_fields(request, 5)[0], 2)[0], 2)]
        flags += filter(None, attributes.get("mountOptions", "").split(","))
        options = dict(flag.partition("=")[::2] for flag in flags)
        if unknown := options.keys() - _OPTIONS[driver]:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, f"unknown options {unknown}")
        remote = f":s3:{attributes['bucketName']}/{options.get('prefix') or options.get('only-dir', '')}"
        if subprocess.run([rclone, "lsf", remote]).returncode:
            context.abort(grpc.StatusCode.NOT_FOUND, "the bucket does not exist")
        Path(target).mkdir(exist_ok=True)
        permissions = ["--allow-other", "--default-permissions", f"--uid={options.get('uid', 0)}", "--umask=022"]
        if not os.path.ismount(target):
            subprocess.run([rclone, "mount", remote, target, "--daemon", *permissions], check=True)
        return b""

    def unpublish(request, _):
        subprocess.run(["umount", "--lazy", target := _fields(request, 2)[0]])
        subprocess.run(["rmdir", target])
        return b""

    socket = f"/var/lib/kubelet/plugins_registry/{driver}.sock"
    services = {
        "pluginregistration.Registration": {
            "GetInfo": lambda *_: _texts("CSIPlugin", driver, socket, "1.0.0"),
            "NotifyRegistrationStatus": lambda *_: b"",
        },
        "csi.v1.Node": {
            "NodeGetInfo": lambda *_: _texts("node"),
            "NodeGetCapabilities": lambda *_: b"",
            "NodePublishVolume": publish,
            "NodeUnpublishVolume": unpublish,
        },
    }
    server = grpc.server(concurrent.futures.ThreadPoolExecutor(4))
    for service, methods in services.items():
        handlers = {name: grpc.unary_unary_rpc_method_handler(method) for name, method in methods.items()}
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service, handlers)])
    server.add_insecure_port(f"unix://{socket}")
    server.start()
    return server


if __name__ == "__main__":
    servers = [_serve(driver, sys.argv[1]) for driver in _OPTIONS]
    servers[0].wait_for_termination()
