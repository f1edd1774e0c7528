"""Times two exports of one model against each other, and measures how far each is from the original.

All runs use one thread and are timed by CPU. The two files take turns, call by call, so that both meet the same
disturbances. Where a file's weights land in memory changes its speed by up to a fifth, and the first to load often
gets the worse place. So both are loaded afresh for every round, and take turns at being first.
"""

import json
import statistics
import time
from collections import defaultdict

import numpy as np
import onnxruntime
import torch

PROSE = (
    "The library opens at nine, and the reading room on the second floor stays quiet until noon. "
    "Salt lowers the freezing point of water, which is why it is spread on roads in winter. "
    "He missed the last train, so he walked along the river until the bakeries lit their ovens. "
    "A hash table finds a key in constant time on average, as long as few keys share a bucket. "
    "The committee will vote on the new bridge next spring, after the engineers have reported. "
    "Could you tell me whether this ticket is also valid on the ferry? "
    "Bees tell each other where the flowers are by the angle and the length of their dance. "
    "Preheat the oven, butter the tin, and fold the egg whites in last."
)


def seconds(call):
    started = time.process_time()
    call()
    return time.process_time() - started


def speed_ratios(ours, peers, rounds):
    """For each row, how many times as fast ours is: the median of a round, averaged over the rounds."""
    ratios = defaultdict(list)
    for index in range(rounds):
        order = -1 if index % 2 else 1
        for both in zip(*[ours.rows(), peers.rows()][::order], strict=True):
            (row, our_call, calls), (_, peers_call, _) = both[::order]
            ratios[row].append(statistics.median(seconds(peers_call) / seconds(our_call) for _ in range(calls)))
    return {row: statistics.geometric_mean(each) for row, each in ratios.items()}


class Decoder:
    """A folder for onnxruntime-genai."""

    LONGEST = 1100

    def __init__(self, name, folder):
        import transformers

        self.name, self.folder = name, folder
        self.tokens = transformers.AutoTokenizer.from_pretrained(name)(PROSE).input_ids

    def load(self):
        import onnxruntime_genai as genai

        config = genai.Config(str(self.folder))
        config.overlay(json.dumps({"model": {"decoder": {"session_options": {"intra_op_num_threads": 1}}}}))
        return genai.Model(config)

    def after(self, model, count):
        import onnxruntime_genai as genai

        search = genai.GeneratorParams(model)
        search.set_search_options(min_length=self.LONGEST, max_length=self.LONGEST, do_sample=False)
        generator = genai.Generator(model, search)
        generator.append_tokens(np.resize(self.tokens, count))
        return generator

    def rows(self):
        """The name of each row, its call, and how often to make it."""
        model = self.load()
        yield "a prompt of 256 tokens", lambda: self.after(model, 256), 2
        for past in 16, 1000:
            yield f"a token after {past:,}", self.after(model, past).generate_next_token, 24

    def error(self):
        """The mean Kullback-Leibler divergence of the next token."""
        import transformers

        generator = self.after(self.load(), 1)
        logits = [np.ravel(generator.get_logits())]
        for token in self.tokens[1:]:
            generator.append_tokens([token])
            logits.append(np.ravel(generator.get_logits()))
        original = transformers.AutoModelForCausalLM.from_pretrained(self.name, dtype=torch.float32)
        with torch.no_grad():
            wanted = original(torch.tensor([self.tokens])).logits[0].double().log_softmax(-1)
        got = torch.tensor(np.array(logits)).double().log_softmax(-1)
        return torch.nn.functional.kl_div(got, wanted, reduction="batchmean", log_target=True).item()


class Embedder:
    """A file that gives sentence embeddings, or the tokens' states, which are then averaged."""

    def __init__(self, name, path):
        from sentence_transformers import SentenceTransformer

        self.path, self.original = path, SentenceTransformer(name)

    def load(self):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(self.path, options)
        outputs = [each.name for each in session.get_outputs()]
        wanted = ["sentence_embedding"] if "sentence_embedding" in outputs else outputs[:1]

        def embed(batch):
            (result,) = session.run(wanted, {each.name: batch[each.name] for each in session.get_inputs()})
            return result if result.ndim == 2 else np.einsum("btw,bt->bw", result, batch["attention_mask"].astype("f"))

        return embed

    def rows(self):
        embed, text = self.load(), self.original.tokenizer(PROSE, return_tensors="np")
        for shape, calls in ((1, 16), 100), ((1, 128), 20), ((8, 128), 4):
            batch = {name: np.resize(array, shape) for name, array in text.items()}
            yield f"{shape[0]} x {shape[1]} tokens", lambda batch=batch: embed(batch), calls

    def error(self):
        """1 less the mean cosine, on a padded batch."""
        sentences = PROSE.replace("? ", ". ").split(". ")
        got = self.load()(self.original.tokenizer(sentences, padding=True, return_tensors="np"))
        wanted = self.original.encode(sentences, convert_to_tensor=True)
        return 1 - torch.cosine_similarity(torch.tensor(got).double(), wanted.double()).mean().item()
