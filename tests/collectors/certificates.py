"""A private CA, with certificates for a server and a client, made by the OpenSSL that PostgreSQL brings."""

import subprocess

from lab.install import DEFAULT_POSTGRES, conda


def make_certificates(folder):
    """Writes NAME.crt and NAME.key. `server` is for 127.0.0.1 and `named` for cache.internal."""

    def issue(name, common_name, *options):
        new = ["req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-days", "2"]
        files = ["-keyout", f"{name}.key", "-out", f"{name}.crt", "-subj", f"/CN={common_name}"]
        openssl = conda(f"postgresql={DEFAULT_POSTGRES}") / "openssl"
        subprocess.run([openssl, *new, *files, *options], cwd=folder, check=True, capture_output=True)

    issue("ca", "ca"), issue("stranger", "stranger")
    signed = ["-CA", "ca.crt", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]
    issue("server", "server", *signed, "-addext", "subjectAltName=IP:127.0.0.1")
    issue("named", "named", *signed, "-addext", "subjectAltName=DNS:cache.internal")
    issue("client", "n8n", *signed)
    return folder
