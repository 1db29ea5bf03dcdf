"""Words that commonly surround a term such as "password" and are not its value."""


def _create_word_set(words: str) -> frozenset[str]:
    return frozenset(words.split())


FUNCTION_WORDS = _create_word_set(
    """
    a an the my your our his her their its this that these those some any no not none all each
    both i me you we us he she it they them him one mine yours myself itself there here what which
    who why how when where whether and or but so if because since as than then though although
    unless until while for of on in at to from with without by about into onto over under up down
    out off after before through via per within between like near is are was were be been being am
    do does did done have has had can cannot could will would shall should may might must isnt
    doesnt dont didnt wont cant wasnt im still now just also too very really quite again already
    always never ever yet only even more less most much many other another such else anymore
    somehow somewhere anywhere something nothing anything everything please pls thanks ok okay
    today yesterday tomorrow tonight soon later once twice first last next back away right well
    sometimes often maybe rather almost
    """
)

DESCRIPTIVE_WORDS = _create_word_set(
    """
    wrong incorrect correct invalid valid weak strong short long old new same different good bad
    fine safe unsafe secure insecure easy hard simple complex difficult empty blank null true
    false lost stolen forgotten gone broken stuck frozen unknown known hidden visible active
    inactive unavailable available due ready late dead stale temporary permanent optional
    mandatory necessary important rate private public sensitive case current default unique
    similar identical enough possible impossible able unable sent set reset shown written kept
    given taken found made put held bound unset overdue useless worthless garbage rubbish terrible
    awful great better best worse worth clear unclear obvious unusable unreadable outdated
    obsolete faulty acceptable unacceptable numeric change changes update recovery manager policy
    link email mail page screen field box form prompt hint rule rules requirement requirements
    length strength history expiry expiration protection generator vault entry input check error
    errors problem problems issue issues help support request option options feature button
    settings sync login log sign authentication verification question confirmation code number id
    key token username user name account online offline asap instead app attempt attempts
    retrieval storage security management hash file list type format limit usage count price
    rotation renewal refresh exchange endpoint header parameter value string text word work works
    need needs seem seems keep keeps fail fails expire expires look looks get gets got contain
    contains include includes require requires say says show shows match matches stop stops use
    uses go goes went come comes arrive arrives become became appear appears start starts take
    access unlock open
    """
)

OTHER_SUBJECTS = _create_word_set(
    """
    order ticket invoice tracking reference phone mobile tel username user email id name error
    status zip postcode amount balance limit fee date case booking transaction payment parcel
    account login ending ends last expires expiry version page link
    """
)
"""A value that follows one of these words belongs to that word and not to an earlier term."""

NUMBER_WORDS = _create_word_set("zero oh one two three four five six seven eight nine")


def is_common_word(word: str) -> bool:
    """Return whether `word` is more likely part of the sentence than a password."""
    word = word.lower()
    if word in FUNCTION_WORDS or word in DESCRIPTIVE_WORDS:
        return True
    return not word.endswith("fly") and word.endswith(
        ("ed", "ing", "ly", "tion", "able", "ible", "n't", "'s", "'m", "'ve", "'d")
    )
