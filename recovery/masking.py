"""Makes an error's text fit to store: bounded, and without the secrets that errors like to quote."""

import re

_SECRETS = re.compile(
    r"""
      (?P<kept> ://[^\s/:@]{0,100}: ) [^\s/]{1,500} (?=@)                          # a URL's password
    | (?P<scheme> \b(?i:bearer)\s{1,5} | (?i:authorization)['"]?[:=]\s?['"]?(?i:basic|token)\s ) [\w.~+/=-]{8,}
    | (?P<name> (?i: api[_-]?key | (?:access|secret|private)[_-]?key | [?&](?:key|sig|signature) | token | secret
                   | passw(?:or)?d )
                ['"]? \s{0,3} [:=] \s{0,3} )
      (?: '[^'\n]{1,500}' | "[^"\n]{1,500}" | [^\s'"&,;)}]{4,} )
    | \b (?: [sr]k[-_] [\w-]{16,} | gh[pousr]_\w{20,} | github_pat_\w{20,} | xox[a-z]-[\w-]{10,} | hf_\w{20,}
           | gsk_\w{20,} | A[KS]IA[0-9A-Z]{16} | AIza[\w-]{30,} | eyJ[\w-]{8,2000}\.[\w-]{8,}\.[\w-]* )
    """,
    re.VERBOSE,
)


def mask(text: str, limit: int) -> str:
    """Mask secrets, and cut the middle out of a text of more than `limit` characters."""
    # The first cut bounds the work. It is wide, so that the halves of a secret that it splits go with the second.
    text = _shorten(text, limit * 4)
    text = _SECRETS.sub(lambda found: f"{found['kept'] or found['scheme'] or found['name'] or ''}***", text)
    return _shorten(text, limit).encode(errors="backslashreplace").decode()


def _shorten(text: str, limit: int) -> str:
    gap = " [...] "
    half = (limit - len(gap)) // 2
    return text if len(text) <= limit else text[:half] + gap + text[-half:]
