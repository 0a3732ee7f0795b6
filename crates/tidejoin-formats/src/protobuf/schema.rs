//! Compiles a `.proto` with its imports, and finds its messages.

use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use prost::Message;
use prost_reflect::prost_types::FileDescriptorProto;
use prost_reflect::{FileDescriptor, MessageDescriptor};
use protox::Compiler;
use protox::file::{
    ChainFileResolver, File, FileResolver, GoogleFileResolver, IncludeFileResolver,
};
use tidejoin_operators::{Error, Result};

use crate::suggestion;

/// The files that a schema may import without a reference, since Confluent's registry has them built in.
const BUILT_IN: [(&str, &str); 6] = [
    (
        "confluent/meta.proto",
        "package confluent; import 'google/protobuf/descriptor.proto';
         message Meta { string doc = 1; map<string, string> params = 2; repeated string tags = 3; }
         extend google.protobuf.FileOptions { Meta file_meta = 1088; }
         extend google.protobuf.MessageOptions { Meta message_meta = 1088; }
         extend google.protobuf.FieldOptions { Meta field_meta = 1088; }
         extend google.protobuf.EnumOptions { Meta enum_meta = 1088; }
         extend google.protobuf.EnumValueOptions { Meta enum_value_meta = 1088; }",
    ),
    (
        "confluent/type/decimal.proto",
        "package confluent.type; message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }",
    ),
    (
        "google/type/date.proto",
        "package google.type; message Date { int32 year = 1; int32 month = 2; int32 day = 3; }",
    ),
    (
        "google/type/latlng.proto",
        "package google.type; message LatLng { double latitude = 1; double longitude = 2; }",
    ),
    (
        "google/type/money.proto",
        "package google.type; message Money { string currency_code = 1; int64 units = 2; int32 nanos = 3; }",
    ),
    (
        "google/type/timeofday.proto",
        "package google.type; message TimeOfDay { int32 hours = 1; int32 minutes = 2; int32 seconds = 3; int32 nanos = 4; }",
    ),
];

/// The name and the text of each of some files.
struct Sources(Vec<(String, String)>);

impl FileResolver for Sources {
    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        let found = self.0.iter().find(|(own, _)| own == name);
        let (_, text) = found.ok_or_else(|| protox::Error::file_not_found(name))?;
        // Confluent's Python client registers a compiled file in Base64, and Apicurio gives that back as it is.
        let compiled = BASE64_STANDARD.decode(text).ok().filter(|bytes| !bytes.is_empty());
        match compiled.and_then(|bytes| FileDescriptorProto::decode(&bytes[..]).ok()) {
            Some(file) => Ok(FileDescriptorProto { name: Some(name.into()), ..file }.into()),
            None => File::from_source(name, text),
        }
    }
}

/// A compiled `.proto`.
pub struct ProtoFile(FileDescriptor);

/// A message that a `.proto` defines.
#[derive(Clone, Debug)]
pub struct MessageType(pub(super) MessageDescriptor);

impl ProtoFile {
    fn compile(name: &str, mut files: ChainFileResolver) -> Result<Self> {
        files.add(GoogleFileResolver::new());
        files.add(Sources(
            BUILT_IN.map(|(name, text)| (name.into(), format!("syntax = 'proto3'; {text}"))).into(),
        ));
        let mut compiler = Compiler::with_file_resolver(files);
        // Only this form of the error has the line and the column.
        compiler.open_file(name).map_err(|error| Error::invalid(format!("{error:?}")))?;
        let file = compiler.descriptor_pool().get_file_by_name(name);
        file.map(Self).ok_or_else(|| Error::invalid("it is not a .proto file"))
    }

    /// Imports are looked for in its directory, and then in each above that.
    pub fn open(path: &Path) -> Result<Self> {
        let path = path.canonicalize().map_err(|error| Error::invalid(error).at(path.display()))?;
        let mut files = ChainFileResolver::new();
        path.ancestors()
            .skip(1)
            .for_each(|directory| files.add(IncludeFileResolver::new(directory.into())));
        Self::compile(&path.file_name().unwrap_or_default().to_string_lossy(), files)
    }

    /// `imports` has the name and the text of each file that it needs.
    pub fn parse(text: &str, imports: &[(String, String)]) -> Result<Self> {
        const NAME: &str = "(the schema)";
        let mut files = ChainFileResolver::new();
        files.add(Sources([&[(NAME.into(), text.into())], imports].concat()));
        Self::compile(NAME, files)
    }

    /// The message with this name, with or without its package.
    pub fn message(&self, name: &str) -> Result<MessageType> {
        let pool = self.0.parent_pool();
        let in_package = || pool.get_message_by_name(&format!("{}.{name}", self.0.package_name()));
        pool.get_message_by_name(name).or_else(in_package).map(MessageType).ok_or_else(|| {
            let names =
                Vec::from_iter(self.0.messages().map(|message| message.full_name().to_owned()));
            Error::invalid(format!("there is no message '{name}'. {}", suggestion(name, &names)))
        })
    }

    /// The message at these indices: among those of the file, and then among those nested in each.
    /// There can be two, since some producers count the hidden message of a map's entries, and some do not.
    pub fn messages_at(&self, indices: &[usize]) -> Vec<MessageType> {
        let find = |counts_entries: bool| {
            let (first, nested) = indices.split_first()?;
            nested.iter().try_fold(self.0.messages().nth(*first)?, |outer, index| {
                let mut counted =
                    outer.child_messages().filter(|child| counts_entries || !child.is_map_entry());
                counted.nth(*index).filter(|child| !child.is_map_entry())
            })
        };
        let mut found = Vec::from_iter([true, false].into_iter().filter_map(find));
        found.dedup();
        found.into_iter().map(MessageType).collect()
    }

    /// Takes the indices of its message from the front of a body in Confluent's format.
    pub fn take_indices(body: &mut &[u8], indices: &mut Vec<usize>) -> Option<()> {
        let mut next = || {
            prost::encoding::decode_varint(body)
                .ok()
                .filter(|zigzag| zigzag % 2 == 0)
                .map(|zigzag| zigzag as usize / 2)
        };
        indices.clear();
        match next()? {
            0 => indices.push(0),
            count => (0..count).try_for_each(|_| next().map(|index| indices.push(index)))?,
        }
        Some(())
    }
}

impl MessageType {
    /// Its name, with its package.
    pub fn name(&self) -> &str {
        self.0.full_name()
    }

    /// The names of its fields.
    pub fn names(&self) -> Vec<String> {
        self.0.fields().map(|field| field.name().into()).collect()
    }
}
