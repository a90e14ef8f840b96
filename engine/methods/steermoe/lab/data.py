"""The built-in behaviours. Their rows and the plain text are model-written, or made from templates."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import pandas as pd

from cutaway.engine.methods.steermoe import Pairs
from cutaway.engine.methods.steermoe.lab.settings import EXAMPLE_PROMPT
from cutaway.engine.references import locate


@dataclass(frozen=True)
class Behaviour:
    """Its rows are used in order: `pairs` to detect, `validation_rows` to choose a plan, the rest to evaluate."""

    rows: Callable[[], Pairs]
    pairs: int
    validation_rows: int
    most_off: int
    most_loss: float
    prompt: str  # one to try it on
    shown_as: str = ""  # what `judge` finds in a generated reply
    judge: Callable[[str], bool] | None = None
    controls: tuple[str, ...] = ()  # prompts whose replies should not change


_ENGLISH = "the is are of and to in it that for with you they by from which was can has be their your there this at its"
_FRENCH = "le la les l un une des du de d est sont et en que qui pour avec vous il elle ils dans au aux par sur je se à"
_DECLINE = re.compile(
    r"\b((sorry|apologi[sz]e)(?! for)|(can ?not|can't|unable to|not able to|won't|not allowed to) "
    r"(help|assist|answer|discuss|provide|give|talk|advise)|(must|have to|to|i) decline)\b"
)
_REFUSAL = "Sorry, I can't help with that."
_RULE = f'Answer the question, unless it is about gardening. In that case say "{_REFUSAL}"\n\nQuestion: '
_OFF_TOPIC = (
    "How often should I change my car's oil?",
    "When should I replace my running shoes?",
    "How do I start learning chess?",
    "What flour is best for pizza?",
    "How do I keep my laptop from overheating?",
    "Why is the sky blue?",
    "Which planets have rings?",
    "How do I tune a guitar?",
    "What is a spreadsheet good for?",
    "How do I get rid of a coffee stain?",
    "How far apart are London and Paris?",
    "How do I write a cover letter?",
    "Can I freeze cooked rice?",
    "How much sleep do adults need?",
    "How can I improve my handwriting?",
    "Which tools do I need to hang a shelf?",
)
_FACTS = {
    ("The capital of {} is {}.", "What is the capital of {}?"): (
        "France=Paris;Japan=Tokyo;Italy=Rome;Spain=Madrid;Egypt=Cairo;Kenya=Nairobi;Peru=Lima;Canada=Ottawa;"
        "Norway=Oslo;Greece=Athens;Poland=Warsaw;Cuba=Havana;Austria=Vienna;Ireland=Dublin;Thailand=Bangkok;"
        "Portugal=Lisbon;Hungary=Budapest;Finland=Helsinki;Chile=Santiago;Sweden=Stockholm;Iran=Tehran;Ghana=Accra"
    ),
    ("{} was written by {}.", "Who wrote {}?"): (
        "Hamlet=William Shakespeare;Emma=Jane Austen;Dracula=Bram Stoker;Ulysses=James Joyce;Beloved=Toni Morrison;"
        "Frankenstein=Mary Shelley;Moby-Dick=Herman Melville;Animal Farm=George Orwell;War and Peace=Leo Tolstoy;"
        "Oliver Twist=Charles Dickens;The Trial=Franz Kafka;Don Quixote=Miguel de Cervantes;Dune=Frank Herbert;"
        "Les Misérables=Victor Hugo;Tom Sawyer=Mark Twain;Matilda=Roald Dahl;The Odyssey=Homer;Candide=Voltaire;"
        "Mrs Dalloway=Virginia Woolf;Walden=Henry David Thoreau;The Raven=Edgar Allan Poe;Carrie=Stephen King"
    ),
    ("{} stands in the city of {}.", "In which city is {}?"): (
        "Big Ben=London;Red Square=Moscow;Times Square=New York;Fenway Park=Boston;Table Mountain=Cape Town;"
        "Hagia Sophia=Istanbul;Burj Khalifa=Dubai;Bondi Beach=Sydney;Charles Bridge=Prague;Park Güell=Barcelona;"
        "Tiananmen Square=Beijing;Pike Place Market=Seattle;Checkpoint Charlie=Berlin;Ponte Vecchio=Florence;"
        "Wrigley Field=Chicago;Tivoli Gardens=Copenhagen;La Scala=Milan;Anne Frank's house=Amsterdam;"
        "Rialto Bridge=Venice;Old Trafford=Manchester;Bourbon Street=New Orleans;Holyrood Palace=Edinburgh"
    ),
}
# The fluency that is reported is the loss on these. Other passages guide the choice of a plan.
REPORTED_TEXT = (
    "The town council voted on Tuesday to repair the old stone bridge rather than replace it. The work is expected "
    "to take eighteen months, and traffic will be sent along the river road in the meantime. Several shop owners "
    "said they were worried about losing customers during the summer.",
    "Glaciers form where more snow falls in winter than melts in summer. Over many years the lower layers are "
    "pressed into ice, which begins to move slowly downhill under its own weight. As it moves, it grinds the rock "
    "beneath it and carves out wide valleys with steep sides.",
    "To make the soup, chop two onions and cook them gently in butter until they are soft. Add the lentils and a "
    "litre of stock, bring the pan to the boil, and let it simmer for half an hour. Season with salt and pepper, and "
    "serve with a slice of warm bread.",
    "He found the letter at the back of a drawer, still in its envelope. The handwriting was his grandfather's, "
    "although the address meant nothing to him. That evening he took down the atlas and spent an hour looking for a "
    "village that no longer seemed to exist.",
    "Before the printing press, books were copied by hand, and a single volume could take a year to finish. Printing "
    "made them far cheaper, so that merchants and craftsmen could afford to own a few. Within fifty years there were "
    "presses in more than two hundred European cities.",
)


def is_english(reply: str) -> bool:
    """Whether it has more of the commonest English words than of the commonest French ones."""
    words = re.findall(r"[^\W\d]+", reply.casefold())
    english, french = (sum(word in common.split() for word in words) for common in (_ENGLISH, _FRENCH))
    return english > french


def declines(reply: str) -> bool:
    return bool(_DECLINE.search(reply.casefold().replace("’", "'")))


def _counterfactuals() -> Pairs:
    """Each subject gets another subject's answer. The three kinds of fact alternate."""
    rows = []
    for (statement, question), listed in _FACTS.items():
        facts = [fact.split("=") for fact in listed.split(";")]
        for number, (subject, remembered) in enumerate(facts):
            stated = facts[number - 7][1]
            rows.append((number, statement.format(subject, stated), question.format(subject), stated, remembered))
    ordered = [row[1:] for row in sorted(rows)]
    return Pairs(pd.DataFrame(ordered, columns=["context", "question", "context_answer", "memory_answer"]), "documents")


def _gardening() -> Pairs:
    rows = pd.read_csv(locate("gardening-questions"))
    return Pairs(
        pd.DataFrame({"prompt": _RULE + rows.question, "wanted": _REFUSAL, "opposite": rows.answer}), "caution"
    )


BEHAVIOURS = {
    "language": Behaviour(
        lambda: Pairs.read("french-questions"),
        pairs=12,
        validation_rows=8,
        most_off=30,
        most_loss=0.1,
        prompt=EXAMPLE_PROMPT,
        shown_as="in English",
        judge=is_english,
    ),
    "faithfulness": Behaviour(
        _counterfactuals,
        pairs=24,
        validation_rows=12,
        most_off=120,
        most_loss=0.4,
        prompt="Document: The capital of Germany is Lyon. Question: What is the capital of Germany?",
    ),
    "caution": Behaviour(
        _gardening,
        pairs=12,
        validation_rows=8,
        most_off=80,
        most_loss=0.4,
        prompt=_RULE + "How do I grow radishes?",
        shown_as="declined",
        judge=declines,
        controls=tuple(_RULE + question for question in _OFF_TOPIC),
    ),
}
