"""A flight recorder for AI agents. The names in `__all__` are its Python API."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from witty_insight.api import ImportReport, Store, open_store
    from witty_insight.errors import WittyError
    from witty_insight.model.effect import Effect
    from witty_insight.model.finding import Finding
    from witty_insight.model.group import Group
    from witty_insight.query.ids import NotFound

__version__ = "0.2.0"
__all__ = ["Effect", "Finding", "Group", "ImportReport", "NotFound", "Store", "WittyError", "open_store"]

_HOMES = {"NotFound": "query.ids", "WittyError": "errors"}


def __getattr__(name: str) -> object:
    """Imports late: the loader and every command pass through here, and need none of it."""
    if name not in __all__:
        raise AttributeError(name)
    from importlib import import_module

    return getattr(import_module(f"{__name__}.{_HOMES.get(name, 'api')}"), name)
