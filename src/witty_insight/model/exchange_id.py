"""The name of an exchange, which is the same in every store."""

import xxhash

from witty_insight.model.exchange import Exchange


def exchange_id(exchange: Exchange) -> str:
    """Taken before redaction, so that it does not depend on what a release redacts.

    Headers and the query are left out, because tools that save a HAR strip different ones. Every byte that is
    sent again passes through the hash, so it is a fast one.
    """
    if exchange.id:
        return exchange.id
    target = exchange.url.partition("?")[0]
    content = xxhash.xxh3_128(
        f"{exchange.started_ns // 1000} {target} {len(exchange.request_body)} ".encode()
    )
    content.update(exchange.request_body)
    content.update(exchange.response_body)
    return content.hexdigest()[:20]
