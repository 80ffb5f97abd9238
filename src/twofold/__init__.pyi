# The public names. `__init__.py` reads this file, and imports each on its first use.
from . import functional as functional
from .classifier.classifier import Classifier as Classifier
from .commands.compare import compare as compare
from .commands.decisions import decisions as decisions
from .commands.demo import demo as demo
from .commands.evaluate import evaluate as evaluate
from .commands.export import export as export
from .commands.inspect import inspect as inspect
from .commands.models import list_models as list_models
from .commands.predict import load as load
from .commands.predict import predict as predict
from .commands.reproduce import paper_table as paper_table
from .commands.reproduce import reproduce as reproduce
from .commands.train import train as train
from .errors import TwofoldError as TwofoldError
from .methods.attach import attach_ as attach_
from .methods.dpl import DPL as DPL
from .methods.dpm import DPM as DPM
from .methods.objective import Objective as Objective
from .methods.sampler import LoadShuffleSplit as LoadShuffleSplit
from .methods.step import Mix as Mix
from .models.catalogue import create_model as create_model
from .recipes.recipe import load_recipe as load_recipe

__version__: str
