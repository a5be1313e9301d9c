"""The refusal of a schema, which the daemon and its children share."""

from scheduler.errors import Fault, HotseatError

LONGEST_REASON = 500  # it may quote the schema
# llguidance's words for a grammar that allows no first token.
NO_FIRST_TOKEN = "NoExtensionBias"


def cannot_enforce(reason: str) -> HotseatError:
    reason = reason.partition("\n")[0][:LONGEST_REASON]
    reason = reason.replace(NO_FIRST_TOKEN, "no value fits it, as when a `$ref` leads to itself.")
    return HotseatError(Fault.UNSUPPORTED, f"The JSON schema cannot be enforced: {reason}")
