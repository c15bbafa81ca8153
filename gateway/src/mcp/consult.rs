//! Puts a doubtful call to the second opinion. It is shown the objective and the call, and no result.

use warden_model::{
    Digest,
    json::{Document, ObjectWriter},
};
use warden_pipeline::{
    Call,
    second_opinion::{self, Answer, SecondOpinion},
};
use warden_receipts::mask;

use super::Client;
use crate::{prompt, second_opinion::Adviser};

/// These are in bytes.
const LONGEST_ARGUMENTS: usize = 16 * 1024;
const LONGEST_OBJECTIVE: usize = 8 * 1024;
const LONGEST_REASON: usize = 1024;

impl Client {
    /// `held` is the call's digest, if it has an open hold.
    pub(super) async fn consult(&self, adviser: &Adviser, call: Call<'_>, held: Option<Digest>) -> SecondOpinion {
        let hold = held.and_then(|call| self.gateway.store.docket.lock().hold_of_call(&call));
        let (answer, reason) = match self.question(call) {
            // To ask again would let the agent retry until the answer changed.
            _ if hold.is_some_and(|it| second_opinion::holds(&it.hold.grounds)) => (Answer::HeldEarlier, String::new()),
            Ok(question) => adviser.ask(&question).await,
            Err(obstacle) => (Answer::NotAsked, obstacle.into()),
        };
        let reason = self.catalog.secrets.mask_text(&reason);
        let reason = reason[..reason.floor_char_boundary(LONGEST_REASON)].to_owned();
        SecondOpinion { answer, model: adviser.settings.model.clone(), reason }
    }

    fn question(&self, call: Call<'_>) -> Result<String, &'static str> {
        let (secrets, dossier) = (&self.catalog.secrets, self.caller.task.family.casefile.dossier());
        let arguments = mask(call.arguments, secrets, LONGEST_ARGUMENTS);
        if arguments.truncated {
            return Err("its arguments are over 16 KiB, and a part could mislead");
        }
        let prompts = dossier.objective(self.caller.objective());
        let prompts = secrets.mask_text(&prompts);
        let objective = prompt::ends_of(prompts.trim(), LONGEST_OBJECTIVE);
        let question = ObjectWriter::build(arguments.json.len() + objective.len() + 128, |question| {
            question.value("objective", &Some(&objective).filter(|text| !text.is_empty()));
            question.string("tool", &call.action.name).raw("arguments", &arguments.json);
        });
        // Masking knows a secret by its shape, and one that is bare, split or encoded has none.
        let is_clean = Document::parse(question.as_str()).is_ok_and(|shown| dossier.leaks(shown.root()).is_empty());
        if is_clean { Ok(question) } else { Err("it holds a secret or private data that cannot be masked") }
    }
}
