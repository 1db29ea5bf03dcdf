"""Sensitive and non-sensitive samples that the unit and integration tests of redaction share."""

import json

CARD = "4111111111111111"
LONG_CARD = "6205500000000000004"
RESIDENT_ID = "11010519491231002X"
SEED_PHRASE = "legal winner thank year wave sausage worth useful legal winner thank yellow"

# In each sample, the sensitive value is between « and ».
SENSITIVE_TEXTS = f"""
my password «hunter2» does not work
my password «blowfish» does not work
my password is «blowfish»
my password is «correct horse battery staple»
the password for account bob is «hunter2», I think
I forgot my password, it was «Tr0ub4dor&3»
log in with password «hunter2» please
«hunter2» is my password
change my password to «blowfish»
change my pin from 1111 to «4821»
my pin «4821» is blocked
I entered «4821» for my pin
use password «letmein» to log in
cc«4111111111111111»
«4111/1111/1111/1111»
PIN: «4 8 2 1»
my pin is «four eight two one»
cvv«737»
I keep typing «Maple!Leaf77» but the password is wrong
they texted me «771204», is that the otp?
ABA «011000015»
«6212 2602 0000 1234 567»
«482913» is your verification code
the code is «482913»
my recovery code «ABCD-EFGH-JKLM» was refused
use the api key «a1b2c3d4e5» for it
the key is «9f8e7d6c5b4a39281706f5e4»
DB_PASSWORD «hunter2»
我的密码«hunter2»不能用
密码是«芝麻开门»
把密码改成«abcdef»
验证码：«482913»
«482913»是您的验证码
我的银行卡号«62220212345678»被冻结了
用«{LONG_CARD}»付款
卡是«４１１１１１１１１１１１１１１１»谢谢
帮我查«{RESIDENT_ID}»的社保
护照号码是«E12345678»
put it on «4111 1111 1111 1111» 12/30
2 «4111.1111.1111.1111» 123
«6205 5000 0000 0000 004»
«3782-822463-10005»
«4222222222222»
«4111\u00a01111\u00a01111\u00a01111»
pay «GB82 WEST 1234 5698 7654 32» and tell me
«de89370400440532013000»
it is «078-05-1120»
ssn «123456789»
my social security number is «123 45 6789»
routing number 021000021, account number «000123456789»
send it to account «12345678»
my passport no. «X1234567»
driver's license «D123-4567-8901»
EIN «12-3456789»
«AB 12 34 56 C»
«390.533.447-05»
«RCCMNL83S18D969H»
«2341 2341 2346»
«{SEED_PHRASE}»
seed phrase: «legal, winner, thank, year, wave, sausage, worth, useful»
export DB_PASSWORD=«blowfish»
MAPS_KEY=«9f8e7d6c5b4a39281706f5e4»
Server=db;Uid=sa;Pwd=«blowfish»;
https://example.com/login?user=ann&access_token=«blowfish»&page=2
https://example.com/?next=%2Flogin%3Fpassword%3D«blowfish»
card=«4111%201111%201111%201111»
postgres://ann:p@«blowfish»@db/shop
deploy --master-key «blowfish» --force
mysql -u root -p«blowfish» shop
curl -u ann:«blowfish» https://example.com
<password>«blow fish»</password>
Cookie: theme=dark; sid=«blowfish»
body was {{"user": "ann", "recovery_code": "«blow fish»"}}
- name: DB_PASSWORD\u2028  value: «blowfish»
hf_«{"aB3" * 11}»
""".strip().split("\n")

READABLE_TEXTS = """
I forgot my password
how do I change my pin
my card is not working
my password is not working
my password reset does not work
my password expired yesterday
my password is too short
I entered my pin 3 times
I forgot my password, my order is 88120345
reset the password for user bob99
the token is invalid
send tokens 0x12ab34cd and set max token 4096k
reset my passcode to access the app
the types identified by the test
no otp arrived for order 881203
reset the password of ann7@example.com
send the verification code to 4155550132
I forgot the password to gmail
pay my credit card 25000
ticket ID number 88120345
验证码发到13800138000
my card ending in 4242 was charged 250 dollars
my passport expires on 2031-04-01
the secret is to add salt
what is the routing number for my account
where is order 402-1234567-1234567
track 1Z999AA10123456784 and 9400 1000 0000 0000 0000 00
call +49 1512 3456 7890 or 415-555-0132 or 13800138000
it happened at 1736437875123, 1736437875123456 and 1736437875123456789
41111111-1111-4111-8111-111111111111
the ratio is 0.4111111111111111
https://example.com:8443/users?email=ann@example.com&page_token=a1b2c3d4e5
max_tokens=256 sort_key=created_at
error code 404123 and zip code 94107
我忘记密码了
密码是多少
密码忘了，订单号88120345
我的银行卡丢了，手机13800138000
""".strip().split("\n")

SENSITIVE_ARGUMENTS = [
    ({"card_number": 4111111111111112}, "41111"),
    ({"n": int(CARD)}, "41111"),
    ({"n": int(LONG_CARD)}, "62055"),
    ({"n": float(CARD)}, "11111"),
    ({"n": 6.205512345678901e18}, "2055"),
    ({"n": [[{"m": 110105194912310021}]]}, "1949"),
    ({CARD: 1}, "41111"),
    ({"n": [4111, 1111, 1111, 1111]}, "4111"),
    ({"n": [4000, 0, 0, 2]}, "4000"),
    ({"n": ["078", "05", "1120"]}, "1120"),
    ({"master_key": "blowfish"}, "blowfish"),
    ({"recovery_code": 48291300}, "48291300"),
    ({"national_id": "A99-blowfish"}, "blowfish"),
    ({"密钥": "blowfish"}, "blowfish"),
    ({"env": [{"name": "DB_PASSWORD", "value": "blowfish"}]}, "blowfish"),
    ({"env": [{"ParameterValue": "blowfish", "ParameterKey": "DbPassword"}]}, "blowfish"),
    ({"headers": [["X-Api-Key", "blowfish"]]}, "blowfish"),
    ({"argv": ["deploy", "--password", "blowfish"]}, "blowfish"),
    ({"document": {"type": "passport", "number": "X1234567"}}, "X1234567"),
    ({"card": {"number": "9999888877776666"}}, "99998888"),
    ({"argv": ["mysql", "-u", "root", "-pblowfish"]}, "blowfish"),
    ({"columns": ["user", "password"], "rows": [["ann", "blowfish"]]}, "blowfish"),
    ({"table": [["user", "password"], ["ann", "blowfish"]]}, "blowfish"),
    ({"phone": "4155550132", "code": "77120400"}, "77120400"),
    ({"to_account": 12345678}, "12345678"),
    ({"body": json.dumps({"a": json.dumps([{"value": "blowfish", "key": "pwd"}])})}, "blowfish"),
    ({"type": "account", "name": "DB_PASSWORD", "value": "blowfish"}, "blowfish"),
    ({"field": "password", "from": "blowfish", "to": "blowfish2"}, "blowfish"),
    ({"field": "password", "old": "blowfish", "new": "blowfish2"}, "blowfish"),
    ({"env": [{"name": "A", "value": "blowfish", "isSecret": True}]}, "blowfish"),
    ({"env": [{"name": "A", "value": "blowfish", "masked": True}]}, "blowfish"),
    ({"Name": "/app/a", "Value": "blowfish", "Type": "SecureString"}, "blowfish"),
    ({"jwk": {"kty": "EC", "d": "blowfish"}}, "blowfish"),
    ({"enable_password": "blowfish"}, "blowfish"),
    ({"remember_token": "blowfish"}, "blowfish"),
    ({"note": "MAX_MIND_LICENSE_KEY=blowfish"}, "blowfish"),
    ({"tokens": ["9f8e7d6c5b4a39281706f5e4"]}, "9f8e7d6c"),
    ({"columns": [{"name": "id"}, {"name": "password"}], "rows": [[1, "blowfish"]]}, "blowfish"),
    ({"keys": ["user", "password"], "values": ["ann", "blowfish"]}, "blowfish"),
    ({"table": [["password", "user"], ["blowfish", "ann"]]}, "blowfish"),
    ({"headers": [["X-Api-Key", "abc"], ["Cookie", "blowfish"]]}, "blowfish"),
    ({"csv": "password,name\r\nabc,ann\r\nblowfish,bob"}, "blowfish"),
    ({"tsv": "name\tSSN\tcity\nann\t123456789\tOslo"}, "123456789"),
    ({"markdown": "| name | API key |\n|---|---|\n| ann | blowfish |"}, "blowfish"),
    ({"copy": "again Sw0rdfish", "password": "Sw0rdfish"}, "Sw0rdfish"),
]

READABLE_ARGUMENTS = [
    {"sort_key": "created_at", "max_tokens": 256, "page_token": "a1B2c3D4e5F6g7H8i9"},
    {"idempotency_key": "9f8e7d6c5b4a39281706f5e4", "key": "reports/2025/q1.pdf"},
    {"at": [1736437875123, 1736437875123456, 1736437875123456789, 1736437875.123456]},
    {"order_id": 88120345, "account_id": "123456789012", "imei": "356938035643809"},
    {"has_password": True, "pin": False, "token": None, "token_type": "bearer"},
    {"fields": ["id", "password", "email"], "env": [{"name": "LOG_LEVEL", "value": "debug"}]},
    {"argv": ["ssh", "-p", "2222", "host"], "code": 404123},
    {"allow_credentials": "true", "require_otp": "always", "min_password": 8, "tokens": ["a"]},
    {"name": "A", "value": "debug", "masked": False, "case_sensitive": True},
    {"csv": "name,city\nann,Oslo", "note": "Hi, I forgot my password\nThanks, Ann"},
    {"type": "credit_card", "from": "2025-01-01", "to": "2025-02-01"},
    {"sizes": [100, 20, 3000], "ratio": 0.4111111111111111, "body": '{"a":  1.50}'},
]

SENSITIVE_NAMES = """
password dbpassword DB_PASSWORD_PROD newPwd cardCvv otpCode APIKey x-api-key masterKey
client_secret refresh_token access_tokens recovery_codes seedPhrase card_number cardNo iban
customerSSN routingNumber passport_no drivers_license taxId aadhaar 密钥 身份证号 银行卡号
"""

NON_SENSITIVE_NAMES = """
sort_key max_tokens tokens page_token nextPageToken NextToken continuation_token token_type
idempotency_token ClientToken idempotency_key key public_key shipping author secretary
secret_name password_policy has_password card_id account_id order_number 密码长度
"""


def split_sample(sample):
    """Return the text of `sample` without its markers, and the marked value."""
    return sample.replace("«", "").replace("»", ""), sample.split("«")[1].split("»")[0]
