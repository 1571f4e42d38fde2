"""Made-up secrets, and ordinary ids that look as random. For planted_secrets.py.

A shape is literal text with draws such as `<h32>`, for 32 hex digits. Nothing here is a secret until it is drawn.
"""

import random
import re
from string import ascii_letters, ascii_lowercase, ascii_uppercase, digits
from typing import NamedTuple

_ALPHABETS = {
    "a": ascii_letters + digits,
    "b": ascii_letters + digits + "+/",
    "d": digits,
    "h": "0123456789abcdef",
    "l": ascii_lowercase + digits,
    "m": ascii_letters,
    "u": ascii_uppercase + "234567",
    "w": ascii_letters + digits + "_-",
    "z": "QPZRY9X8GF2TVDW0S3JN54KHCE6MUA7L",
}
_DRAW = re.compile(r"<([a-z])(\d+)>")
_UUID = "<h8>-<h4>-<h4>-<h4>-<h12>"


def _pem(kind: str) -> str:
    return "\n".join([f"-----BEGIN {kind}-----", "<b64>", "<b64>", "<b30>==", f"-----END {kind}-----"])


KEYS = {
    "1Password": "ops_eyJ<a250>",
    "age": "AGE-SECRET-KEY-1<z58>",
    "Alibaba": "LTAI<a20>",
    "Anthropic": "sk-ant-api03-<w93>AA",
    "Artifactory": "AKCp<a69>",
    "Atlassian": "ATATT3<w177>=<u8>",
    "AWS key id": "AKIA<u16>",
    "AWS Bedrock": "ABSK<b128>==",
    "Azure client secret": "<a3>8Q~<w17>~<w8>.<a7>",
    "Brevo": "xkeysib-<h64>-<a16>",
    "Databricks": "dapi<h32>",
    "DigitalOcean": "dop_v1_<h64>",
    "DigitalOcean OAuth": "doo_v1_<h64>",
    "Docker Hub": "dckr_pat_<w27>",
    "Doppler": "dp.pt.<a43>",
    "Dynatrace": "dt0c01.<u24>.<u64>",
    "Figma": "figd_<w40>",
    "Fly.io": "fo1_<w43>",
    "GitHub": "ghp_<a36>",
    "GitHub app": "ghs_<a36>",
    "GitHub fine-grained": "github_pat_<a22>_<a59>",
    "GitLab": "glpat-<w20>",
    "GitLab job": "glcbt-<a2>_<w20>",
    "Google API": "AIza<w35>",
    "Google client secret": "GOCSPX-<w28>",
    "Google access": "ya29.<w120>",
    "Google refresh": "1//0<w99>",
    "Grafana": "glsa_<a32>_<h8>",
    "Grafana Cloud": "glc_<b120>=",
    "Groq": "gsk_<a52>",
    "Heroku": "HRKU-AA<w58>",
    "Hugging Face": "hf_<m34>",
    "JWT": "eyJ<a33>.eyJ<a80>.<w43>",
    "Linear": "lin_api_<a40>",
    "Mailchimp": "<h32>-us14",
    "New Relic": "NRAK-<u27>",
    "Notion": "ntn_<d11><a35>",
    "npm": "npm_<a36>",
    "NVIDIA": "nvapi-<w64>",
    "OpenAI": "sk-proj-<w74>T3Blbk" + "FJ<w74>",
    "OpenRouter": "sk-or-v1-<h64>",
    "OpenShift": "sha256~<w43>",
    "Perplexity": "pplx-<a48>",
    "Pinecone": "pcsk_<a6>_<a63>",
    "PlanetScale": "pscale_pw_<w43>",
    "Postman": "PMAK-<h24>-<h34>",
    "Pulumi": "pul-<h40>",
    "PyPI": "pypi-AgEIcHlwaS5vcmc<w120>",
    "RubyGems": "rubygems_<h48>",
    "SendGrid": "SG.<w22>.<w43>",
    "Sentry": "sntryu_<h64>",
    "Shopify": "shpat_<h32>",
    "Shopify shared secret": "shpss_<h32>",
    "Slack bot": "xoxb-<d12>-<d13>-<a24>",
    "Slack app": "xapp-1-A<u10>-<d13>-<h64>",
    "Square": "sq0atp-<w22>",
    "Stripe": "sk_live_<a99>",
    "Stripe webhook": "whsec_<a32>",
    "Supabase": "sbp_<h40>",
    "Tailscale": "tskey-auth-<a12>-<a32>",
    "Telegram": "<d10>:AA<w33>",
    "Tencent": "AKID<a32>",
    "Terraform": "<a14>.atlasv1.<a67>",
    "Twilio": "SK<h32>",
    "Vault": "hvs.<w95>",
    "Vault batch": "hvb.<w150>",
    "xAI": "xai-<a80>",
}
# These have no shape of their own, so they come with what tells that they are secrets.
IN_CONTEXT = {
    "RSA private key": _pem("RSA PRIVATE KEY"),
    "OpenSSH private key": _pem("OPENSSH PRIVATE KEY"),
    "PGP private key": _pem("PGP PRIVATE KEY BLOCK"),
    "kubeconfig": "client-key-data: LS0tLS1CRUdJTi<b200>==",
    "AWS secret": "aws_secret_access_key = <b40>",
    "AWS session": "AWS_SESSION_TOKEN=<b200>",
    "Azure storage": "AccountName=shop;AccountKey=<b86>==;EndpointSuffix=example",
    "Azure signature": "https://shop.example/a.txt?sv=2024-05-04&sp=r&sig=<a43>%3D",
    "AWS signature": "https://shop.example/a.txt?X-Amz-Expires=60&X-Amz-Signature=<h64>",
    "Slack webhook": "https://hooks.slack.com/services/T<u8>/B<u10>/<a24>",
    "Discord bot": "Authorization: Bot <a26>.<w6>.<w38>",
    "bearer header": "Authorization: Bearer <a40>",
    "basic header": "Authorization: Basic <b30>==",
    "key header": "x-api-key: <h32>",
    "cookie": "Cookie: session=<a32>",
    "password in a URL": "postgres://app:<a16>@db.example:5432/shop",
    "token in a URL": "https://<h40>@git.example/shop.git",
    "password in .env": "DB_PASSWORD=<a16>",
    "password in YAML": "password: <a15>7",
    "password in JSON": '{"password": "<a16>"}',
    "password in code": "connect(password='<a16>')",
    "password in prose": "the password is <a14>7!",
    "password in SQL": "CREATE USER app WITH PASSWORD '<a16>';",
    "password in MySQL": "CREATE USER app IDENTIFIED BY '<a16>';",
    "password in a pod": "- name: DB_PASSWORD\n  value: <a16>",
    "password flag": "deploy --password <a15>7",
    "curl": "curl -u ana:<a16> shop.example",
    "mysql": "mysql -u root -p<a16> shop",
    "docker login": "docker login -u ana -p <a16> registry.example",
    "redis-cli": "redis-cli -h cache -a <a16> ping",
    "mongosh": "mongosh -u ana -p <a16> shop",
    "password piped in": "echo <a15>7 | docker login --password-stdin",
    "password as a default": 'getenv("DB_PASSWORD", "<a15>7")',
    "password as an argument": 'get(url, auth=("ana", "<a15>7"))',
    "password in a table": "| password | <a15>7 |",
    "token in a JSON pair": '{"name": "API_TOKEN", "value": "<a31>7"}',
    "key in a query": "https://shop.example/v1?key=<a31>7",
    "setx": "setx API_KEY <a31>7",
    "gh secret": "gh secret set DEPLOY --body <a31>7",
    ".pgpass": "db.example:5432:shop:ana:<a15>7",
    "redis.conf": "requirepass <a15>7",
    "openssl": "openssl enc -pass pass:<a15>7",
    "Oracle's JDBC": "jdbc:oracle:thin:ana/<a16>@db.example:1521",
    ".npmrc": f"//registry.example/:_authToken={_UUID}",
    "Docker's config": '{"auths": {"registry.example": {"auth": "<b38>=="}}}',
}
SECRETS = KEYS | IN_CONTEXT
ORDINARY = {
    "commit": "commit <h40>",
    "short commit": "<h7> Mend the build",
    "MD5": "<h32>  shop.tar.gz",
    "image digest": "shop@sha256:<h64>",
    "integrity": '"integrity": "sha512-<b86>=="',
    "go.sum": "shop.example/cart v1.2.3 h1:<b43>=",
    "UUID": _UUID,
    "ULID": "01<u24>",
    "nanoid": "<w21>",
    "object id": 'ObjectId("<h24>")',
    "trace id": "traceparent: 00-<h32>-<h16>-01",
    "call id": "call_<a24>",
    "tool use id": "toolu_01<a22>",
    "response id": "resp_<h48>",
    "completion id": "chatcmpl-<a29>",
    "customer id": "cus_<a14>",
    "instance id": "i-<h17>",
    "pod": "shop-api-<h10>-<l5>",
    "ETag": 'ETag: "<h32>"',
    "page token": "next_page_token=<a32>",
    "cache key": "cache key: <h32>",
    "public key": "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5<b48> ana",
    "fingerprint": "SHA256:<b43>",
    "certificate": _pem("CERTIFICATE"),
    "bundle": "static/main.<h20>.js",
    "user in a URL": "ssh://git@git.example/shop-<h8>.git",
}


class Drawn(NamedTuple):
    text: str
    draws: list[str]  # its random parts


def draw(shape: str, dice: random.Random) -> Drawn:
    draws: list[str] = []

    def one(found: re.Match[str]) -> str:
        draws.append("".join(dice.choices(_ALPHABETS[found[1]], k=int(found[2]))))
        return draws[-1]

    return Drawn(_DRAW.sub(one, shape), draws)
