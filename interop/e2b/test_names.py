"""Without the URL variables, the SDKs use TLS and `<port>-<id>.<domain>`."""

import os
import subprocess
import sys

from conftest import serving

DOMAIN = "e2b.localhost"
PYTHON = """
from e2b import Sandbox
with Sandbox.create() as sandbox:
    sandbox.files.write("a", "by name")
    print(sandbox.commands.run("cat a").stdout)
"""
# Node asks the system, which may not know that every name below localhost is loopback.
JAVASCRIPT = """
import dns from 'node:dns'
const lookup = dns.lookup
dns.lookup = (_, ...rest) => lookup('127.0.0.1', ...rest)
const { Sandbox } = await import('e2b')
const sandbox = await Sandbox.create()
await sandbox.files.write('a', 'by name')
console.log((await sandbox.commands.run('cat a')).stdout)
await sandbox.kill()
"""
# The Python SDK resolves names in native code, so it gets a hosts file of its own instead.
WITH_HOSTS = 'mount --bind "$0" /etc/hosts && exec "$@"'


def test_both_sdks_work_by_name_over_tls(tmp_path):
    key, certificate, hosts = tmp_path / "key.pem", tmp_path / "certificate.pem", tmp_path / "hosts"
    request = f"openssl req -x509 -newkey rsa:2048 -nodes -subj /CN={DOMAIN} -keyout {key} -out {certificate}"
    extensions = f" -addext subjectAltName=DNS:*.{DOMAIN} -addext basicConstraints=CA:FALSE"
    subprocess.run((request + extensions).split(), check=True, capture_output=True)
    settings = f'[server]\ntls_certificate = "{certificate}"\ntls_key = "{key}"\n[templates.base]\n'
    hosts.write_text(f"127.0.0.1 api.{DOMAIN}\n")
    learn = f"    open({str(hosts)!r}, 'a').write('127.0.0.1 ' + sandbox.get_host(49983).split(':')[0])\n"
    python = PYTHON.replace("sandbox:\n", "sandbox:\n" + learn)
    with serving(tmp_path, settings) as variables:
        env = {name: value for name, value in os.environ.items() if name not in variables}
        env["E2B_API_KEY"] = variables["E2B_API_KEY"]
        env["E2B_DOMAIN"] = f"{DOMAIN}:{variables['E2B_API_URL'].rsplit(':', 1)[1]}"
        env["SSL_CERT_FILE"] = env["NODE_EXTRA_CA_CERTS"] = str(certificate)
        for command in (
            ["unshare", "--map-root-user", "--mount", "sh", "-c", WITH_HOSTS, hosts, sys.executable, "-c", python],
            ["node", "--input-type=module", "-e", JAVASCRIPT],
        ):
            assert subprocess.check_output(command, env=env, text=True) == "by name\n"
