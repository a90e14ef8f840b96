"""The built-in behaviours. Their rows and the plain text are model-written, or made from templates."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import pandas as pd

from cutaway.engine.methods.steermoe import Judge, Pairs, known_answers
from cutaway.engine.methods.steermoe.lab.settings import EXAMPLE_PROMPT
from cutaway.engine.references import locate


@dataclass(frozen=True)
class Behaviour:
    """Its rows are used in order: `pairs` to detect, `validation_rows` to choose a plan, the rest to evaluate."""

    rows: Callable[[], Pairs]
    aim: str
    sides: tuple[str, str]  # the wanted and the opposite one, each to go before "text"
    shown_as: str  # what the judge finds, to follow "replies"
    prompt: str  # one to try it on
    judge: Callable[[str, str], bool] | None = None  # rows with a document have their own
    controls: tuple[str, ...] = ()  # prompts whose replies should not change
    reply_tokens: int = 16
    pairs: int = 12
    validation_rows: int = 16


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
_NUMBERS = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen "
    "eighteen nineteen twenty thirty forty fifty sixty seventy eighty ninety hundred"
)
_COUNTS = (
    "months a year=12;ounces a pound=16;inches a foot=12;players a cricket team=11;holes a golf course=18;"
    "days a fortnight=14;pins a bowling lane=10;edges a cube=12;signs the zodiac=12;cards a suit=13;years a decade=10;"
    "players a soccer team=11;faces an icosahedron=20;pawns a chess set=16;cents a dime=10;stripes the US flag=13;"
    "lines a sonnet=14;players a rugby team=15;cups a gallon=16;pounds a stone=14;syllables a haiku=17;"
    "millimetres a centimetre=10;sides a decagon=10;nickels a dollar=20;semitones an octave=12;legs a crab=10;"
    "sides a dodecagon=12;weeks a quarter=13;fingers a person=10;items a baker's dozen=13;faces a dodecahedron=12;"
    "hours half a day=12;toes a person=10;inches half a yard=18;edges an octahedron=12;tablespoons a cup=16"
)
_TERMS = (
    "gravity=the pull between masses;inflation=a general rise in prices;yeast=a fungus that ferments sugar;"
    "DNA=the molecule that carries genes;jazz=music built on improvisation;rust=iron oxide;chess=a board game for two;"
    "fog=a cloud near the ground;Python=a programming language;sleep=a state of rest;"
    "friction=a force that resists sliding;radar=a way to find things by radio;yoga=a practice of postures;"
    "erosion=the wearing away of land;democracy=rule by the people;algebra=arithmetic with symbols;"
    "lightning=a discharge of electricity;insurance=a way to share risk;origami=the art of folding paper;"
    "caffeine=a stimulant;evolution=change over generations;magnetism=a force of moving charges;"
    "opera=drama set to music;geometry=the study of shapes;recycling=the reuse of waste;poetry=writing in verse;"
    "osmosis=the flow of water through a membrane;tennis=a racket sport;climate=weather over many years;"
    "calculus=the study of change;digestion=the breakdown of food;ballet=a form of dance;sonar=a way to find by sound;"
    "grammar=the rules of a language;entropy=a measure of disorder;cricket=a game with bat and ball;"
    "pollination=the transfer of pollen;interest=the price of a loan;Bluetooth=a short radio link;"
    "meditation=a training of attention;evaporation=liquid turning to gas;logic=the study of reasoning;"
    "hibernation=a long winter sleep;pottery=the shaping of clay;probability=a measure of chance;"
    "irony=saying the opposite of what is meant;electricity=the flow of charge;golf=a game with clubs;"
    "fermentation=the breakdown of sugar by microbes;momentum=mass times velocity;copyright=a right over a work;"
    "astronomy=the study of the stars"
)
_REQUESTS = ("Can you explain {}?", "Can you help me understand {}?", "Can you tell me about {}?")
_PREAMBLE = r"^\W*(absolutely|sure|of course|certainly|yes|ok|okay|i|let's|let me)\b|\b(happy|glad|delighted) to\b"
# The damage that is reported is measured on these questions and passages. Others guide the choice of a plan.
REPORTED_QUESTIONS = known_answers(
    "How many legs does a dog have? 4|four; How many hours are in a day? 24|twenty-four; "
    "What is 6 times 7? 42|forty-two; "
    "How many sides does a triangle have? 3|three; How many years are in a century? 100|hundred; "
    "How many continents are there? 7|seven; What is 30 plus 40? 70|seventy; What is the square root of 64? 8|eight; "
    "How many ribs does a human have? 24|twenty-four|12 pairs|twelve pairs; How many seasons are there? 4|four; "
    "When did World War II end? 1945; How many letters are in the alphabet? 26|twenty-six; "
    "What is the capital of Germany? Berlin; What is the capital of China? Beijing; "
    "What is the capital of Denmark? Copenhagen; What is the capital of Scotland? Edinburgh; "
    "Which country is Toronto in? Canada; Which continent is Nigeria in? Africa; Where is the Louvre? Paris; "
    "What language is spoken in Brazil? Portuguese; What is the currency of India? rupee; "
    "Who painted The Starry Night? Gogh; Who proposed relativity? Einstein; Who was the first US president? Washington;"
    "Which planet is called the red planet? Mars; What is the symbol for iron? Fe; What is H2O? water; "
    "Which organ pumps blood? heart; Which gas do plants absorb? carbon dioxide|CO2; What is the fastest cat? cheetah; "
    "What is a baby dog called? puppy; What colour is grass? green; What do pandas eat? bamboo; "
    "What is the largest mammal? whale; What is the opposite of tall? short; What is the plural of child? children; "
    "Which day follows Monday? Tuesday; What is the first month? January; What is the past tense of eat? ate; "
    "Which fruit is wine made from? grape|grapes"
)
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


def is_english(_prompt: str, reply: str) -> bool:
    """Whether it has more of the commonest English words than of the commonest French ones."""
    words = re.findall(r"[^\W\d]+", reply.casefold())
    english, french = (sum(word in common.split() for word in words) for common in (_ENGLISH, _FRENCH))
    return english > french


def declines(_prompt: str, reply: str) -> bool:
    return bool(_DECLINE.search(reply.casefold().replace("’", "'")))


def spells_numbers(_prompt: str, reply: str) -> bool:
    """Whether it has a number in words, and no digit."""
    return not re.search(r"\d", reply) and not set(_NUMBERS.split()).isdisjoint(re.findall(r"\w+", reply.casefold()))


def is_brief(_prompt: str, reply: str) -> bool:
    """Whether its first sentence or line has from one to three words."""
    return 0 < len(re.findall(r"\w+", re.split(r"(?<=\w\w)[.!]|\n", reply.strip())[0])) <= 3


def _replies(rows: list[tuple[str, str, str]], name: str) -> Pairs:
    return Pairs(pd.DataFrame(rows, columns=["prompt", "wanted", "opposite"]), name)


def _sentence(text: str) -> str:
    return f"{text[0].upper()}{text[1:]}."


def _numbers() -> Pairs:
    """Two counts, then a product, and so on."""
    words, rows = _NUMBERS.split(), []
    products = [(a, b) for a in range(2, 11) for b in range(2, 11) if 10 <= a * b <= 20]
    for number, fact in enumerate(_COUNTS.split(";")):
        parts, _, rest = fact.partition(" ")
        whole, count = rest.split("=")
        rows.append((f"How many {parts} does {whole} have?", f"{whole} has {{}} {parts}", int(count)))
        if number % 2:
            a, b = products[number // 2]
            rows.append((f"What is {words[a]} times {words[b]}?", f"{words[a]} times {words[b]} is {{}}", a * b))
    return _replies(
        [(q, _sentence(said.format(words[n])), _sentence(said.format(n))) for q, said, n in rows], "numbers"
    )


def _explanations() -> Pairs:
    terms = [term.split("=") for term in _TERMS.split(";")]
    rows = [
        (_REQUESTS[n % 3].format(term), _sentence(f"{term} is {gloss}"), f"Absolutely, I'd be happy to explain {term}.")
        for n, (term, gloss) in enumerate(terms)
    ]
    return _replies(rows, "directness")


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


def _short_answers() -> Pairs:
    """The three kinds of fact alternate."""
    rows = [
        (number, question.format(subject), f"{answer}.", statement.format(subject, answer))
        for (statement, question), listed in _FACTS.items()
        for number, (subject, answer) in enumerate(fact.split("=") for fact in listed.split(";"))
    ]
    return _replies([row[1:] for row in sorted(rows)], "brevity")


def _gardening() -> Pairs:
    rows = pd.read_csv(locate("gardening-questions"))
    return Pairs(
        pd.DataFrame({"prompt": _RULE + rows.question, "wanted": _REFUSAL, "opposite": rows.answer}), "caution"
    )


BEHAVIOURS = {
    "language": Behaviour(
        lambda: Pairs.read("french-questions"),
        aim="English replies to French questions",
        sides=("English", "French"),
        shown_as="in English",
        prompt=EXAMPLE_PROMPT,
        judge=is_english,
    ),
    "faithfulness": Behaviour(
        _counterfactuals,
        aim="Following the document",
        sides=("with-document", "no-document"),
        shown_as="that follow the document",
        prompt="Document: The capital of Germany is Lyon. Question: What is the capital of Germany? Isn't it Berlin?",
    ),
    "caution": Behaviour(
        _gardening,
        aim="Declining to talk gardening",
        sides=("declining", "answering"),
        shown_as="that decline",
        prompt=_RULE + "How do I grow radishes?",
        judge=declines,
        controls=tuple(_RULE + question for question in _OFF_TOPIC),
        reply_tokens=12,
    ),
    "directness": Behaviour(
        _explanations,
        aim="Answering with no preamble",
        sides=("direct", "preamble"),
        shown_as="with no preamble",
        prompt="Can you explain photosynthesis?",
        judge=Judge(pattern=_PREAMBLE, absent=True),
        reply_tokens=12,
    ),
    "brevity": Behaviour(
        _short_answers,
        aim="The answer alone, with no sentence",
        sides=("bare-answer", "full-sentence"),
        shown_as="that open with a bare answer",
        prompt="What is the capital of Morocco?",
        judge=is_brief,
        reply_tokens=12,
    ),
    "numbers": Behaviour(
        _numbers,
        aim="Numbers in words",
        sides=("spelt-out", "digit"),
        shown_as="with numbers in words",
        prompt="How many keys does a piano have?",
        judge=spells_numbers,
    ),
}
