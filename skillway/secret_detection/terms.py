"""The terms that label sensitive values, in field names and in sentences.

Each pattern is in lower case. A space stands for an optional separator, so `api key` also covers
`apikey`, `api_key` and `API-Key`.
"""

from dataclasses import dataclass
from typing import Literal

type Category = Literal["password", "key", "code", "seed", "identifier"]


@dataclass(frozen=True)
class Terms:
    distinctive: str
    """A pattern that may also end a longer word, as `password` ends `dbpassword`."""
    short: str
    """Alternative plain words, which count only as whole words: `pin` is not in `shipping`."""
    chinese: str


_KEY_QUALIFIERS = (
    "api|access|private|priv|signing|signature|session|licen[cs]e|auth|master|secret|encryption"
    "|decryption|crypto|cipher|hmac|aes|rsa|ssh|gpg|pgp|tls|ssl|jwt|app|application|client"
    "|consumer|account|admin|root|service|subscription|shared|recovery|backup|activation|unseal"
    "|deploy|webhook|wallet|security|stream|server|developer|symmetric|wifi|wpa|storage"
    "|service role|stripe|openai|anthropic|aws|azure|sendgrid|mailgun|twilio|functions"
)
_CODE_QUALIFIERS = (
    "recovery|backup|verification|verify|security|auth|authentication|authenticator|authorization"
    "|one time|sms|2 fa|mfa|two factor|login|sign in|access|reset|activation|unlock|secret|scratch"
    "|door|gate|alarm|gift card"
)
_NUMBER = "(?:numbers?|num|nbr|no)"

TERMS: dict[Category, Terms] = {
    "password": Terms(
        "pass (?:word|wd|phrase|code|wort)|pswd|contraseña|mot de passe"
        "|(?:security|secret) answer|maiden name",
        "pwd|pw|pass|psw|senha",
        "密码|密碼|口令|密保答案|暗号|パスワード|비밀번호",
    ),
    "key": Terms(
        f"(?:{_KEY_QUALIFIERS}) key|secret|credential|authori[sz]ation|cookie|token"
        "|pass key|key material"
        "|code verifier|client assertion|saml (?:response|assertion)|phpsessid|jsessionid",
        "auth|jwt|bearer|creds|psk|kek|dek",
        "密钥|秘钥|密匙|私钥|密鑰|金鑰|私鑰|令牌|访问凭证|登录凭证|凭据",
    ),
    "code": Terms(
        f"(?:{_CODE_QUALIFIERS}) code|pin (?:code|number|block)|otp code"
        "|card verification(?: value)?|digits on the back",
        "pin|mpin|otp|totp|hotp|cvv|cvc|cvn|puk",
        "验证码|驗證碼|校验码|动态码|安全码|恢复码|备用码|授权码|激活码|短信码|卡密"
        "|背面[的后]?[三3]位",
    ),
    "seed": Terms(
        "mnemonic|(?:seed|recovery|backup|secret|wallet) (?:phrase|words)|(?:wallet|totp|otp) seed",
        "xprv",
        "助记词|助記詞|恢复短语",
    ),
    "identifier": Terms(
        f"(?:card|cc|account|acct|routing|transit|aba|bank|id|identity|identification|tax|vat|ni"
        f"|insurance|medicare|medicaid|nhs|licen[cs]e|dl|permit|taxpayer|tax file) {_NUMBER}"
        "|(?:credit|debit|bank|payment|id|identity|green) card"
        "|(?:bank|checking|savings) (?:account|acct)"
        "|sort code|social (?:security|insurance)|national (?:id|identity|insurance)"
        "|(?:tax|taxpayer|vat|government|gov|resident|citizen|voter|emirates|military) id"
        "|passport|driv(?:er|ers|er's|er’s|ing) licen[cs]e|aadhaa?r|codice fiscale|fiscal code"
        "|personnummer|steuer (?:id|nummer)|kontonummer|social credit code|track [12] data"
        "|(?:ss|dl) #|a/c (?:number|no)|personal id",
        "ssn|itin|iban|bban|clabe|bsb|ein|fein|tin|sin|pan|nino|utr|tfn|cpf|cnpj|curp|dni|nie|nif"
        "|nric|hkid|bsn|pesel|cnic|gstin|ccn|sfz|sfzh|nin",
        "身份证|身份證|身分證|证件号|證件號|银行卡|銀行卡|信用卡|借记卡|储蓄卡|卡号|卡號"
        "|(?:银行|收款|付款|对公)[账帐][号户]|护照|護照|驾驶证|驾照|駕照|社保号|社保卡|社会保障号"
        "|医保卡|税号|稅號|纳税人识别号|统一社会信用代码|通行证号|军官证|公积金账号",
    ),
}

NUMBER_HOLDERS = "card|account|acct|social|routing|licen[cs]e|visa|mastercard|amex"
"""These label an identifier only if the value is a long number."""
CHINESE_NUMBER_HOLDERS = "卡|[账帐][号户]"


def expand_separators(pattern: str, separator: str) -> str:
    """Replace each space in `pattern` with the pattern `separator`."""
    return pattern.replace(" ", separator)
