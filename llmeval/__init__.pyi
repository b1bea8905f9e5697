from .analysis.agreement import agreement as agreement
from .analysis.compare import compare as compare
from .analysis.diagnostics import diagnose as diagnose
from .analysis.diff import diff as diff
from .analysis.estimate import estimate as estimate
from .analysis.gate.gate import gate as gate
from .analysis.plan.plan import plan as plan
from .analysis.rank import rank as rank
from .analysis.select.select import select as select
from .analysis.shift.streaming import ConceptShiftTest as ConceptShiftTest
from .analysis.shift.streaming import LabelShiftTest as LabelShiftTest
from .checks.comparison import Comparison as Comparison
from .errors import InputError as InputError
from .judges.load import load_judge as load_judge
from .online.experiment import ABTest as ABTest
from .read import add_labels as add_labels
from .read import read_scores as read_scores
from .report.write import write_report as write_report
from .runs.inspect_stopping import stop_early as stop_early
from .runs.model import Model as Model
from .runs.run import run as run
from .stats.mean import mean as mean
from .stats.quantile import quantile as quantile
from .tasks.grade import grade as grade
from .tasks.load import load_task as load_task

__version__: str
