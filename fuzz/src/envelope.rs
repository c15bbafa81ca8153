use http::HeaderMap;
use warden_model::{Label, json::Json};
use warden_wire::{
    Era, Governed, Message, Method, Revision, Shape, TraceParent, blocks,
    bridge::{Answer, Client, Request},
    code, headers, meta,
};

const ERAS: [Era; 2] = [Era::Legacy, Era::Modern];

/// Whatever comes in, what the bridge sends on is one clear message that says the same, and none of it in Warden's name.
pub fn envelope(data: &[u8]) {
    match Message::from_client(data) {
        Ok(request) if request.shape() == Shape::Request => ERAS.into_iter().for_each(|era| forward(&request, era)),
        Ok(_) => {}
        Err(malformed) => {
            let refusal = Message::from_server(malformed.error.response(&malformed.id)).unwrap();
            assert_eq!((refusal.shape(), refusal.raw_id()), (Shape::Error, &*malformed.id));
        }
    }
    if let Some(response) = Message::from_server(data).ok().filter(Message::is_response) {
        for method in [Governed::CallTool, Governed::ReadResource].map(Method::Governed) {
            ERAS.into_iter().for_each(|era| relay(&response, Answer { id: "7", era, method }));
        }
    }
}

fn forward(request: &Message, era: Era) {
    let Some(method) = Method::parse(&request.method(), era) else { return };
    let client = Client { capabilities: "{}", info: None, log_level: None };
    let bridged = Request { method, params: request.body(), edits: &[], client, approval: None };
    let sent = Message::from_client(bridged.write(7, era, request.meta().and_then(TraceParent::in_meta))).unwrap();
    let subject = |message: &Message| Some(message.get_str(method.subject_key()?)?.into_owned());
    assert_eq!((sent.method(), sent.raw_id(), subject(&sent)), (request.method(), "7", subject(request)));
    assert_eq!(sent.get("arguments").map(Json::raw), request.get("arguments").map(Json::raw));
    assert_eq!(wardens_keys(&sent), [""; 0]);

    let mut mirrored = HeaderMap::from_iter([(headers::METHOD, headers::encode(method.name()))]);
    mirrored.extend(subject(&sent).map(|subject| (headers::NAME, headers::encode(&subject))));
    if era == Era::Modern {
        mirrored.insert(headers::PROTOCOL_VERSION, headers::encode(Revision::MODERN.as_str()));
    }
    assert_eq!(headers::era_of(&sent, &mirrored).unwrap(), era);
    mirrored.insert(headers::METHOD, headers::encode("another"));
    assert_eq!(headers::era_of(&sent, &mirrored).unwrap_err().code, code::HEADER_MISMATCH);
}

fn relay(response: &Message, answer: Answer<'_>) {
    let body = response.body().unwrap();
    if response.shape() == Shape::Error {
        let sent = Message::from_server(answer.relay_error(body).0).unwrap();
        return assert_eq!((sent.shape(), sent.raw_id(), wardens_keys(&sent).len()), (Shape::Error, "7", 0));
    }
    let text = answer.relay(body, &[], Label::default(), None);
    let fitted: Vec<_> = Revision::ALL.into_iter().filter_map(|revision| blocks::fitted(&text, revision)).collect();
    for text in fitted.into_iter().chain([text]) {
        let sent = Message::from_server(text).unwrap();
        assert_eq!((sent.shape(), sent.raw_id()), (Shape::Result, "7"));
        assert_eq!(wardens_keys(&sent), [meta::LABEL]);
        let data = response.get("structuredContent").filter(|data| answer.era == Era::Modern || data.is_object());
        assert_eq!(sent.get("structuredContent").map(Json::raw), data.map(Json::raw));
    }
}

fn wardens_keys(message: &Message) -> Vec<String> {
    let keys = message.meta().into_iter().flat_map(Json::entries).map(|(key, _)| key.to_ascii_lowercase());
    keys.filter(|key| key.starts_with("warden/")).collect()
}
