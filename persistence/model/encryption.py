"""Encrypts users' data with AES-256-GCM.

Each run has a key of its own, derived from the configured key and the run's id. So a text that is moved to another run
does not open, and no key encrypts so many texts that two random nonces could meet. A *sealed* text is a mark, the id of
the configured key, and then the nonce, the ciphertext and its tag in base64. It has no line break.
"""

import base64
import binascii
import hashlib
import os
from functools import cache, lru_cache
from typing import TYPE_CHECKING, NamedTuple

from persistence.errors import CorruptRecord, InvalidInput, MissingKey

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

KEY_BYTES, NONCE_BYTES, KEY_ID_CHARACTERS = 32, 12, 8
MOST_KEYS = 20
CIPHERS_KEPT = 4096
NONCES_AT_ONCE = 256

SEALED = "\x01e"  # no JSON starts so
NOBODY = ""  # the owner of what belongs to no one run, such as the note of a bulk redrive

_BODY_FROM = len(SEALED) + KEY_ID_CHARACTERS
_MAKE_ONE = "Make one: openssl rand -base64 32"

# Unused nonces, which a forked child must never share. They are kept by process id, since a server such as uWSGI forks
# in C and runs no fork hook. The hook covers a child that gets an id which was used before.
_nonces: dict[int, list[bytes]] = {}
os.register_at_fork(after_in_child=_nonces.clear)


def parse_keys(text: str) -> list[bytes]:
    """Keys in base64, separated by commas. No error message shows any part of a key."""
    keys = []
    for number, one in enumerate(text.split(","), 1):
        try:
            keys.append(base64.b64decode(one.strip().replace("-", "+").replace("_", "/"), validate=True))
        except ValueError:
            raise InvalidInput(f"Key {number} is not base64. {_MAKE_ONE}") from None
        if len(keys[-1]) != KEY_BYTES:
            raise InvalidInput(f"Key {number} has {len(keys[-1])} bytes, and a key has {KEY_BYTES}. {_MAKE_ONE}")
    if len(keys) > MOST_KEYS:
        raise InvalidInput(f"There are over {MOST_KEYS} keys. Run `runner rekey`, and drop all but the first.")
    return keys


class Keyring:
    """The first key encrypts, and all decrypt. With no keys, texts are stored as they are."""

    def __init__(self, keys: str | None = None) -> None:
        self._keys = {_id_of(key): key for key in parse_keys(keys)} if keys else {}
        self.ids = list(self._keys)
        self._cipher = lru_cache(CIPHERS_KEPT)(self._derive)
        if keys:
            self._cipher(self.ids[0], NOBODY)  # so that a missing library shows at once

    def seal(self, owner: str, text: str) -> str:
        if not (self.ids and text):
            return text
        nonce = _new_nonce()
        body = nonce + self._cipher(self.ids[0], owner).encrypt(nonce, text.encode(), None)
        return f"{SEALED}{self.ids[0]}{binascii.b2a_base64(body, newline=False).decode()}"

    def open(self, owner: str, stored: str) -> str:
        """A text that is not sealed is from before encryption was turned on, and is returned as it is."""
        if not stored.startswith(SEALED):
            return stored
        if (key_id := stored[len(SEALED) : _BODY_FROM]) not in self._keys:
            raise MissingKey(owner, key_id)
        cipher = self._cipher(key_id, owner)
        try:
            body = binascii.a2b_base64(stored[_BODY_FROM:])
            return cipher.decrypt(body[:NONCE_BYTES], body[NONCE_BYTES:], None).decode()
        except Exception:  # InvalidTag, or one of several for a text that is cut short
            raise CorruptRecord(f"Encrypted data of {owner or 'an event'} is damaged, or is another run's.") from None

    def is_current(self, stored: str) -> bool:
        """Whether the text is sealed with the first key."""
        return stored.startswith(SEALED + self.ids[0])

    def _derive(self, key_id: str, owner: str) -> "AESGCM":
        return _aes_gcm()(_derived(self._keys[key_id], f"data of {owner}"))


NO_KEYS = Keyring()


class Vault(NamedTuple):
    """Seals and opens the texts of one owner: a run's id, a schedule's name, or `NOBODY`."""

    owner: str
    keyring: Keyring = NO_KEYS

    @property
    def shared(self) -> "Vault":
        return Vault(NOBODY, self.keyring)

    def seal(self, text: str) -> str:
        return self.keyring.seal(self.owner, text)

    def open(self, stored: str) -> str:
        return self.keyring.open(self.owner, stored)

    def reseal(self, stored: str) -> str:
        return stored if self.keyring.is_current(stored) else self.seal(self.open(stored))


def _id_of(key: bytes) -> str:
    return _derived(key, "key id").hex()[:KEY_ID_CHARACTERS]


def _derived(key: bytes, purpose: str) -> bytes:
    return hashlib.blake2b(purpose.encode(), key=key, digest_size=KEY_BYTES).digest()


def _new_nonce() -> bytes:
    """Nonces are drawn in bulk: each call to the kernel hands over the GIL, which costs more than encrypting does."""
    try:
        return _nonces[os.getpid()].pop()
    except LookupError:
        drawn = os.urandom(NONCE_BYTES * NONCES_AT_ONCE)
        _nonces.clear()
        _nonces[os.getpid()] = [drawn[at : at + NONCE_BYTES] for at in range(NONCE_BYTES, len(drawn), NONCE_BYTES)]
        return drawn[:NONCE_BYTES]


@cache
def _aes_gcm() -> type["AESGCM"]:
    try:
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM
    except ImportError:
        raise InvalidInput(
            "RUNNER_ENCRYPTION_KEYS needs Runner's [encryption] extra, which is: pip install cryptography"
        ) from None
    return AESGCM
