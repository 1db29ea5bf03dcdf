"""Defines the closed word classes of English and Chinese. No entry is domain-specific.

A word outside these classes must be covered by a skill's vocabulary or an argument, so a missing
entry causes a clarifying question and never a wrong call.
"""

import functools
import threading
from typing import Literal, NamedTuple

import Stemmer

type Side = Literal["start", "end"]
type VerbClass = Literal["read", "create", "update", "delete"]


class Role(NamedTuple):
    """The relation that a word such as "from" or "under" gives to a value."""

    side: Side
    is_comparison: bool


_STEMMER = Stemmer.Stemmer("english", 0)
_STEMMER_LOCK = threading.Lock()


@functools.lru_cache(20_000)
def get_stem(word: str) -> str:
    """Return the stem of a lower-case English word, and any other word unchanged."""
    if not word.isascii():
        return word
    with _STEMMER_LOCK:  # A Stemmer has internal state.
        stem: str = _STEMMER.stemWord(word)
    return stem.removesuffix("s") if stem.endswith("as") else stem  # "aliases" gives "alias".


def _split_entries(text: str) -> frozenset[str]:
    """Split `text` on whitespace. An underscore joins the words of a phrase."""
    return frozenset(word.replace("_", " ") for word in text.split())


DETERMINERS = _split_entries("a an the my our your this that these those")
CONJUNCTIONS = _split_entries(", 、 and or & 和 与 及 或 或者 以及 跟 还有")
CONNECTORS = _split_entries("= : is are of to as equals equal_to 为 是 成 等于 叫")
"""These join an argument's name to its value."""
NAMING_WORDS = _split_entries("named called titled 名为 名叫 叫做 叫 命名")
TOPIC_WORDS = _split_entries(
    "about for on regarding matching containing contains mentioning keyword keywords"
    " search 关于 有关 包含 搜索 搜 搜一下 查找 检索 关键词 关键字"
)
SUBJECTS = _split_entries("i we it they he she because since cause sorry 因为 由于 我 它 他 她")
"""A clause that starts with one of these may be background information, not a request."""
CLAUSE_BREAKS = _split_entries(", ; . ! ? 。 \n but so because 但 但是 不过 因为")
MEASURE_WORDS = _split_entries("个 件 张 位 条 份 本 次 台 笔 项 名 只 部 辆 间 人 场 封")
PREPOSITIONS = _split_entries("in at for on of to from with by near into 在 给 对 向 从 到")
FUNCTION_WORDS = (
    DETERMINERS
    | CONJUNCTIONS
    | CONNECTORS
    | NAMING_WORDS
    | MEASURE_WORDS
    | PREPOSITIONS
    | _split_entries(
        """
        i me mine myself we us you u it its they them their there here s d ll m ve re one ones
        am was were be been being do does did have has had got gotten can could will would shall
        should may might must what whats which who whose where wheres when how hows why
        want wanna need like love wish let lets help try going gonna go ahead get give
        please pls plz kindly thanks thank hi hey hello ok okay yes yeah sure well so then also
        just only now right currently current up out through about via using use
        all any some every each anything everything something many much available existing exist
        exists details detail info information data full possible if_possible if_you_can
        id ids number result results item items entry entries record records having
        good_morning good_afternoon good_evening wondering if_you_could appreciate sorry cheers
        immediately right_away asap urgently quickly as_soon_as_possible actually really
        made own history whether still configured defined among across inside belonging belongs total
        我 我们 你 您 它 的 地 得 了 着 过 吧 啊 呀 吗 呢 嘛 啦 哦 把 将 帮 帮忙 请 请问 麻烦 劳驾 替
        要 想 需要 希望 能 能否 可以 会 去 来 下 一下 一 这 那 该 此 些 一些 就 都 也 还 先 直接
        有 中 里 里面 上 内 下面 所有 全部 现在 目前 当前 已 已经 什么 啥 哪 哪些 哪里 哪儿 怎么 怎样
        怎么样 如何 多少 几 是否 有没有 是不是 能不能 可不可以 谢谢 你好 好 掉 用 通过 进行 详情 详细 信息
        详细信息 情况 列表 编号 号码 结果 记录 一共 总共 之间 这个 那个 第 号 历史 共 人员 早上好 上午好 下午好 晚上好 您好 马上 立即 立刻 尽快 赶紧 快 快点 并 并且 然后 样 们 对应
        """
    )
)
GRAMMAR_WORDS = (
    DETERMINERS | PREPOSITIONS | _split_entries("i me we us you it is are be do or and can will")
)
"""An enum value spelled like one of these matches only in upper case or next to its name."""
RECORD_WORDS = _split_entries("status state settings configuration 状态 配置")
"""In a read, these refer to the record itself, unless an argument has that name."""
QUALIFIERS = _split_entries(
    """
    recent latest newest oldest last next previous first top best cheapest popular other another
    new 新 same again today later soon half old 最近 最新 上次 另 另一个 其他 其它 别的
    """
)
"""These restrict a request, but are not the value of an argument by themselves."""
NEGATIONS = _split_entries(
    """
    not no never none non neither nor without except excluding exclude excluded besides but keep keeping
    other_than apart_from aside_from instead_of rather_than leave skip ignore omit no_longer
    cannot dont doesnt didnt isnt arent wasnt werent havent hasnt wont
    不 没 没有 未 非 无 别 勿 不要 不用 不是 不含 不包括 不包含 不想 不能 还没 尚未 除 除了 排除 保留 留下
    """
)
EXCLUSIONS = _split_entries(
    "except excluding exclude besides other_than apart_from aside_from 除 除了 除外 以外 之外 排除"
)
"""The negations that always exclude something from a request."""
FLAG_NEGATIONS = _split_entries("not no non without excluding exclude 不 未 非")
"""Directly before a boolean argument's name, these set it to false."""
POSTFIX_NEGATIONS = _split_entries("除外 以外 之外 留着 保留")
CONDITIONS = _split_entries("if unless once until whenever 如果 要是 假如 的话 再 等")

_START_COMPARISONS = """
    since after over above more_than greater_than higher_than larger_than later_than at_least
    starting starting_from on_or_after no_less_than exceeding minimum min > >= ≥
    超过 大于 高于 多于 至少 不少于 不低于 晚于 自从
"""
_END_COMPARISONS = """
    before until till under below less_than fewer_than lower_than cheaper_than earlier_than
    at_most up_to up_to_and_including on_or_before no_more_than no_later_than maximum max < <= ≤
    低于 小于 少于 最多 不超过 不高于 早于 截至 截止
"""
PREFIX_ROLES: dict[str, Role] = {
    **dict.fromkeys(_split_entries("from between 从 自 由 原定"), Role("start", False)),
    **dict.fromkeys(_split_entries("to into through - ~ – → 到 至 给 成 往"), Role("end", False)),
    **dict.fromkeys(_split_entries(_START_COMPARISONS), Role("start", True)),
    **dict.fromkeys(_split_entries(_END_COMPARISONS), Role("end", True)),
}
POSTFIX_ROLES: dict[str, Role] = {
    **dict.fromkeys(
        _split_entries("or_more or_above or_later and_above onwards 以上 以来 之后 以后 起 后"),
        Role("start", True),
    ),
    **dict.fromkeys(
        _split_entries("or_less or_below or_earlier and_below 以下 以内 之内 之前 以前 为止 前"),
        Role("end", True),
    ),
}
UNITS = {
    "天": "day",
    "小时": "hour",
    "分钟": "minute",
    "秒": "second",
    "周": "week",
    "年": "year",
    "页": "page",
    "晚": "night",
    "公斤": "kg",
    "公里": "km",
    "%": "percent",
}
UNIT_STEMS = frozenset(
    map(
        get_stem,
        (
            *UNITS.values(),
            *_split_entries("month min sec ms hr dozen g lb mile meter kb mb gb tb cent"),
        ),
    )
)
"""A number before one of these is the value only of an argument that has the same unit."""
DURATION_STEMS = frozenset(("timeout", "lifespan", "ttl"))
"""An argument with one of these in its name, and with no stated unit, is in seconds."""
CURRENCIES = {
    word: code
    for code, words in {
        "USD": "$ usd dollar dollars bucks 美元 美金",
        "CNY": "¥ cny rmb yuan 元 块 块钱 人民币",
        "EUR": "€ eur euro euros 欧元",
        "GBP": "£ gbp 英镑",
        "JPY": "jpy yen 日元",
    }.items()
    for word in words.split()
}
BOOLEANS = {
    **dict.fromkeys(("true", "yes", "on", "是"), True),
    **dict.fromkeys(("false", "no", "off", "否"), False),
}

VERBS: dict[VerbClass, frozenset[str]] = {
    "read": _split_entries(
        """
        get list show display fetch retrieve find search look lookup check view see read tell know
        describe query count print pull browse load
        查 查询 查看 查查 看 看看 获取 列出 列 显示 展示 找 查找 搜 搜索 检索 统计 告诉 知道 加载 读取
        """
    ),
    "create": _split_entries(
        "create add make post register insert submit attach 创建 新建 添加 新增 加 建 增加 加入"
    ),
    "update": _split_entries(
        """
        update set change modify edit rename put patch replace switch
        更新 修改 改 更改 设置 设 编辑 重命名
        """
    ),
    "delete": _split_entries(
        "delete remove drop erase purge clear destroy revoke terminate unlink detach 删除 删 删掉 移除 清除 清空 去掉"
    ),
}
_VERB_CLASSES = {get_stem(verb): name for name, verbs in VERBS.items() for verb in verbs}

PHRASES = frozenset(
    phrase
    for phrases in (FUNCTION_WORDS, NEGATIONS, PREFIX_ROLES, POSTFIX_ROLES)
    for phrase in phrases
    if " " in phrase or (len(phrase) > 2 and not phrase.isascii())
).union(word for word in _split_entries(_START_COMPARISONS + _END_COMPARISONS) if word > "\u3400")
"""Entries that word segmentation must not split."""


_CLOSED_CLASS = FUNCTION_WORDS.union(
    QUALIFIERS,
    NEGATIONS,
    POSTFIX_NEGATIONS,
    CONDITIONS,
    PREFIX_ROLES,
    POSTFIX_ROLES,
    CLAUSE_BREAKS,
    CURRENCIES,
    TOPIC_WORDS,
)


def is_closed_class(word: str) -> bool:
    return word in _CLOSED_CLASS


def get_verb_class(stem: str) -> VerbClass | None:
    return _VERB_CLASSES.get(stem)
