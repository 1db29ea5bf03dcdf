"""An example shop, in English and Chinese: two REST services, and five skills over them."""

from pathlib import Path

MANIFESTS = Path(__file__).with_name("manifests.yaml")
