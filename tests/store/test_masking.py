import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clew.store.secrets.masking import MASK, mask, mask_json

# Keys are put together here so that the file holds nothing a secret scanner would match.
BODY = "a1B2c3D4e5" * 4
PREFIXES = "sk- sk-proj- sk-ant-api03- ghp_ github_pat_ glpat- AIza ya29. xoxb- sk_live_ whsec_ hf_ npm_ pypi-Ag"
KEYS = [prefix + BODY for prefix in PREFIXES.split()]
KEYS += ["AKIA" + "A1B2" * 4, f"SG.{BODY}.{BODY}", f"eyJ{BODY}.eyJ{BODY}.{BODY}"]
BEGIN, END = (f"-----{edge} RSA PRIVATE" + " KEY-----" for edge in ("BEGIN", "END"))

# A text, with § where the secret goes, and the secret.
SECRETS = [
    ('os.getenv("DB_PASSWORD", "§")', "hunterhunter7"),
    ("define('SECRET_KEY', '§');", "hunterhunter7"),
    ('<add key="ApiKey" value="§"/>', "hunterhunter7"),
    ('const apiKey: string = "§";', "hunterhunter7"),
    ("password: |\n  §\nport: 1", "hunterhunter7"),
    ("\x1b[01;31m\x1b[KTOKEN\x1b[m\x1b[K=§", "hunterhunter7"),
    ("ENV API_TOKEN §", "hunterhunter7"),
    ("notes/x-api-key: §.md", "c0ffee12ab34cd56ef78ab90"),
    ("deploy --password §.md", "hunterhunterhunter7"),
    ("Authorization: Basic §", "/ab/YW5hOmh1bnRlcjJodW50ZXIy=="),
    ("AWS_SESSION_TOKEN=§", "/ab/" + "FwoGZXIvYXdz7" * 9),
    ("DB_PASSWORD=§\nPORT=1", "p@ss&w;rd"),
    ("export POSTGRES_PASSWORD=§", "postgres"),
    ("aws_secret_access_key = §", "wJ/" + BODY),
    ("db:\n  password: §\n  port: 1", "swordfish"),
    ("password: §", "Swordfish"),
    ("/v1?token=§&page=2", "abc"),
    ("password: § # old", "hunter2"),
    ('password = "§"', "correct horse"),
    ('password: str = "§"', "hunter"),
    ("connect(password='§', port=1)", "it\\'s"),
    ('os.environ["API_KEY"] = "§"', "abc"),
    ('{"apiKey":  "§", "n": 1.50}', 'a\\"b'),
    ('{"body": "{\\"api_key\\": \\"§\\"}"}', "abc"),
    ('sent {\\"api_key\\": \\"§\\", \\"n\\": 1}', "abc"),
    ('{"client_secret": "§', "cut-sho"),
    ("/v1?access_token=§&page=2", BODY),
    ("Server=db;User Id=sa;Password=§;Database=x", "Swordfish"),
    ("postgres://app:§@db:5432/x", "p@ss"),
    ("redis://:§@cache", "hunter"),
    *(("postgres://app:§@db/x", f"{opening}SXv*6wvaH92kqls") for opening in ("*", "$", "{", "<", "%s")),
    ("https://hooks.slack.com/services/§", "T0/B0/" + BODY),
    ("mysql --password § --host db", "hunter"),
    ("login --api-key=§ now", "abc123"),
    ("curl -s \\\n  -u admin:§ localhost", "hunter"),
    ("-H 'Authorization: Bearer §' -v", "abc"),
    ("Authorization: Basic §\nHost: x", "YTpi=="),
    ("send Bearer § along", BODY),
    ("Cookie: §\nHost: x", "sid=abc; theme=dark"),
    ("my password is §, thanks", "hunter2!x"),
    ("İ \ud800 the password for db is §.", "hunter2"),
    ("OPENAI_KEY=§\nPORT=1", "f3a9c1d2" * 4),
    ("STRIPE_KEY: §", "S3cretPw4abcdef"),
    ('{"MAPS_KEY": "§"}', BODY),
    ("mysql -uroot -P3306 -p§ db", "S3cretPw9"),
    ("mysqldump -h mysql.local -p'§' db", "two words"),
    ("postgres://app:§@db:5432/shop", "kQ3/x9Zr+Tb7/aW1cE=="),
    ("sshpass -p § ssh -p 22 host", "hunter"),
    ("<password>§</password>", "hunter"),
    ("machine host login ana password §", "hunter"),
    ("machine host\n  password §\n  login ana", "hunter"),
    ("数据库密码是 §，别外传", "S3cretPw6"),
    (f"{BEGIN}\n§{END}", f"{BODY}\n{BODY}\nAb==\n"),
    (f"key {BEGIN}\\n§{END}\\n", f"{BODY}\\n{BODY}\\n"),
    (f"{BEGIN}\n§\nthe output was cut", f"{BODY}\n{BODY}"),
    (f"{BEGIN}\\n§", f"Proc-Type: 4,ENCRYPTED\\n\\n{BODY}\\nAb"),
]
HARMLESS = [
    "https://wiki.example/view?key=550e8400-e29b-41d4-a716-446655440000",
    "https://files.example/get?key=reports/20240101120000/out.csv",
    "first pass:3f2a9c1b7d4e8f60",
    "OpenAI(api_key=oauth2settings.api_key)",
    "ssh://example.com:myorg/myrepository@main",
    'fields = ["password", "new_password1", "token", "oauth2_provider"]',
    "commit " + "1e8999f0" * 5,
    "sha256:" + "ab12" * 16,
    "123e4567-e89b-12d3-a456-426614174000 call_abc123",
    "task-a1b2c3d4e5a1b2c3d4e5a1b2 npm_package_config_registry",
    "PWD=/srv/app",
    'CACHE_KEY = "user_profile_v2"',
    "SORT_KEY=created_at",
    "SIGN_KEY = load2048BitRsaKey(path)",
    f"PUBLIC_KEY={BODY}",
    "mysql -u root -p shop",
    "mysql -p$PASSWORD",
    "docker run --name mysql -p3306:3306",
    "find /var/lib/mysql -print0 | wc",
    "sshpass -p $PASS ssh host",
    "<password>${env.PASSWORD}</password>",
    "the machine needs a login and password today",
    "密码是bcrypt加密的",
    "max_tokens=1000",
    "token = get_token()",
    "token = tokens[i]",
    "token = self.token2",
    "self.password = password1",
    "password: SecretStr",
    'token = "("',
    "password=password",
    "connect(password=pw, token=token)",
    "password: str",
    "password: Optional[str] = None",
    'api_key = os.environ["API_KEY"]',
    "TOKEN=$TOKEN",
    "Authorization: Bearer ${TOKEN}",
    'input("Password: ")',
    'if password == "":',
    "the password is incorrect.",
    "http://localhost:8000/@me",
    *(f"postgres://app:{one}@db/x" for one in ("$DB_PW2", "${PW}", "{cfg.dbPw}", "<db-pw>", "****", "$dbPassword")),
    "http://localhost:4873/packages/react@18",
    "docker run -u 1000:1000",
    '["password=", "x"]',
    '{"next_page_token": "abc123def", "token": 5}',
    f'if "{BEGIN}" in text:',
    f"{END}\n{BODY}",
]

PIECES = [
    *KEYS[:2],
    *KEYS[-3:],
    BEGIN,
    END,
    BODY,
    MASK,
    *"=:\"'\\\n ,;&@.()[]{}/$é",
    "\\n",
    " is ",
    ": ",
    "a1b2",
    "abc",
]
PIECES += ["password", "password=", "TOKEN=", "--token ", "api_key", "x://u:", "Cookie: a=", "Bearer ", "curl -u a:"]
texts = st.lists(st.sampled_from(PIECES), max_size=12).map("".join)
values = st.recursive(
    texts | st.integers() | st.none(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=5,
)
quick = settings(derandomize=True, max_examples=150, deadline=None, database=None)


@pytest.mark.parametrize("key", KEYS, ids=lambda key: key[:8])
@pytest.mark.parametrize("text", ["§", "use §, then stop", "one\\n§\\ntwo"])
def test_a_prefixed_key_is_masked_without_a_name(text, key):
    assert mask(text.replace("§", key)) == text.replace("§", MASK)


@pytest.mark.parametrize(("text", "secret"), SECRETS, ids=range(len(SECRETS)))
def test_the_value_goes_and_the_rest_stays(text, secret):
    assert mask(text.replace("§", secret)) == text.replace("§", MASK)


@pytest.mark.parametrize(("text", "secret"), SECRETS, ids=range(len(SECRETS)))
def test_a_secret_inside_a_json_string_is_masked_alike(text, secret):
    assert json.loads(mask(json.dumps([text.replace("§", secret)]))) == [text.replace("§", MASK)]


@pytest.mark.parametrize("text", HARMLESS)
def test_ids_and_ordinary_code_are_left_alone(text):
    assert mask(text) == text


@pytest.mark.parametrize("end", ["==\n", "-x_9Qw==", "\nM3IaaQ==", "+9Qw=="])
@pytest.mark.parametrize("before", ["", "The config: "])
def test_dockers_login_goes_whole_however_its_base64_is_spelt(before, end):
    config = json.dumps({"auth": f"ZGVwbG95Omh1bnRlcjJ4OVF3{end}"}).replace("+", "\\u002B")
    assert mask(before + config) == before + json.dumps({"auth": MASK})


def test_a_numeric_password_in_json_text_becomes_a_string():
    assert json.loads(mask('{"password": 123456, "n": 1}')) == {"password": MASK, "n": 1}


def test_a_decoded_key_setting_is_masked_only_if_it_looks_random():
    assert mask_json({"MAPS_KEY": BODY, "SORT_KEY": "name"}) == {"MAPS_KEY": MASK, "SORT_KEY": "name"}


def test_json_too_deep_to_decode_is_still_masked():
    assert BODY not in mask("[" * 5000 + f'"{KEYS[0]}"' + "]" * 5000)


def test_a_decoded_value_keeps_its_structure_and_the_original_is_untouched():
    value = {"Password": "a b", "token": ["x"], "secret": None, "max_tokens": "5", "env": [{"cmd": f"use {KEYS[0]}"}]}
    assert mask_json(value) == value | {"Password": MASK, "token": [MASK], "env": [{"cmd": f"use {MASK}"}]}
    assert value["token"] == ["x"]


@quick
@given(texts)
def test_masking_twice_changes_nothing_more(text):
    assert mask(mask(text)) == mask(text)


@quick
@given(values)
def test_json_text_stays_valid(value):
    assert type(json.loads(mask(json.dumps(value)))) is type(value)


@quick
@given(texts, st.sampled_from(KEYS), texts)
def test_a_key_goes_whatever_surrounds_it(before, key, after):
    assert f" {key} " not in mask(f"{before} {key} {after}")
